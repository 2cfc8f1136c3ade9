#pragma once

#include <optional>
#include <vector>

#include "passes/fusion/outline.h"

namespace dodiff {

/// Two products with a softmax between them, computed without ever holding all the scores.
const OpDef& fusedAttention();

inline constexpr size_t kMaxScoreSteps = 6;

/// An elementwise op on the scores, between their product and the softmax.
struct ScoreStep {
  enum class Kind : uint8_t { add, multiply, divide, keepWhere, replaceWhere };

  Kind kind = Kind::add;
  /// It broadcasts to the scores. For the last two kinds it is the condition.
  ValueId operand = 0;
  /// What takes the place of the scores that are not kept.
  float replacement = 0;
};

/// mmul(softmax(steps(mmul(queries * queryScale, keys * keyScale))), values), in f32 and along the last axis.
struct AttentionMatch {
  ValueId queries = 0;
  /// [..., features, keys].
  ValueId keys = 0;
  ValueId values = 0;
  float queryScale = 1;
  float keyScale = 1;
  std::vector<ScoreStep> steps;
  /// Whether weights that are NaN become 0, as PyTorch has it for the queries that see no key.
  bool dropsNan = false;
  Group nodes;
};

/// The attention that the region of a fused node holds.
AttentionMatch attentionIn(const Graph& region);

/// Outlines each attention whose scores and weights nothing else reads, which rules out those with gradients.
/// Softmax has to be decomposed already.
void fuseAttention(Graph& graph);

}  // namespace dodiff
