#pragma once

#include <optional>

#include <dodiff/sdvariable.h>

namespace dodiff::nn {

/// The mask, the bias and the offset broadcast against the scores, which are [..., queries, keys].
struct AttentionOptions {
  /// Bool: true where a query may attend to a key.
  SDVariable mask{};
  /// Added to the scores. -infinity hides a key, as the mask does.
  SDVariable bias{};
  /// Hides the keys that come after the query.
  bool causal = false;
  /// Hides the keys that are more than this many places before the query.
  std::optional<int64_t> leftWindow{};
  /// The same for those after it.
  std::optional<int64_t> rightWindow{};
  /// The place of the first query among the keys, as an integer: with a cache, the number of earlier keys.
  Operand queryOffset = 0;
  /// The factor of the products of queries and keys. By default 1 / sqrt(features).
  std::optional<double> scale{};
  /// If positive, each scaled product s becomes softcap * tanh(s / softcap).
  double softcap = 0;
};

/// softmax(queries keysᵀ * scale + bias) values. The operands are [..., queries, features], [..., keys, features] and
/// [..., keys, outputs], and the result is [..., queries, outputs]. A query that sees no key gives zeros.
/// From rank 4 on, the third axis from the end counts heads. If keys and values have fewer, each of them serves an
/// equal group of neighbouring query heads.
DODIFF_API SDVariable dotProductAttention(const SDVariable& queries, const SDVariable& keys, const SDVariable& values,
                                          const AttentionOptions& options = {});

/// The same for operands of the shape [batch, length, heads * features], which are already projected. The result has
/// the heads side by side in the same way. The scores are [batch, heads, queries, keys].
DODIFF_API SDVariable multiHeadAttention(const SDVariable& queries, const SDVariable& keys, const SDVariable& values,
                                         int64_t heads, const AttentionOptions& options = {});

struct AttentionWeights {
  /// [heads, projected features, features] each. Queries and keys are projected to equally many.
  SDVariable queries;
  SDVariable keys;
  SDVariable values;
  /// [heads * the values' projected features, outputs]
  SDVariable output;
};

/// Projects the operands, [batch, length, features], attends with each head, and projects the result to
/// [batch, queries, outputs].
DODIFF_API SDVariable multiHeadDotProductAttention(const SDVariable& queries, const SDVariable& keys,
                                                   const SDVariable& values, const AttentionWeights& weights,
                                                   const AttentionOptions& options = {});

/// Which of 2n features form pair i.
enum class RotaryPairs : uint8_t {
  halves,       ///< i and n + i.
  interleaved,  ///< 2i and 2i + 1.
};

/// Rotates n pairs of the features along x's last axis, and leaves those after the first 2n as they are.
/// The cosines and sines have n elements along their last axis, and broadcast against x's other axes.
DODIFF_API SDVariable rotaryEmbedding(const SDVariable& x, const SDVariable& cosines, const SDVariable& sines,
                                      RotaryPairs pairs = RotaryPairs::halves);

}  // namespace dodiff::nn
