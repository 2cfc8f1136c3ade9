#pragma once
#include <optional>

#include "graph/walk.h"

namespace dodiff {

/// Two matmuls with a softmax between them, computed without ever holding all the scores.
const OpDef& fusedAttention();

/// The keys or the values.
struct HeadMatrices {
  ValueId value = 0;
  /// If so, it has a matrix for each head, in their order, but over other axes. If not, it broadcasts to the heads.
  bool isRegrouped = false;
  bool isTransposed = false;
};

/// mmul(softmax(f(mmul(queries * queryScale, keys * keyScale))), values), in f32 or f64 and along the last axis. The
/// score function f is any elementwise code, such as a mask, a bias or soft-capping. Its other operands broadcast to
/// the scores.
struct AttentionMatch {
  ValueId queries = 0;
  /// [..., features, keys].
  HeadMatrices keys;
  HeadMatrices values;
  double queryScale = 1;
  double keyScale = 1;
  /// What f takes, and what it returns.
  ValueId rawScores = 0;
  ValueId scores = 0;
  /// Each query's largest score.
  ValueId maxScores = 0;
  /// Whether weights that are NaN become 0, as PyTorch has it for the queries that see no key.
  bool dropsNan = false;
  /// Booleans that broadcast to the weights, and set them to 0 where they are `dropsWhere`. Keras masks twice so.
  std::optional<ValueId> weightMask;
  bool dropsWhere = false;
};

/// The attention that the region of a fused node holds.
AttentionMatch attentionIn(const Graph& region);

/// Outlines each attention whose scores and weights nothing else reads, which leaves those with gradients to
/// `tileAttention`. A score function consists of nodes for which `canFuse` holds. Softmax has to be decomposed already.
void fuseAttention(Graph& graph, const NodeTest& canFuse);

}  // namespace dodiff
