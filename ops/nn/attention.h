#pragma once

// The parts of attention that importers and passes need.

#include <dodiff/attention.h>

namespace dodiff {

/// What `nn::dotProductAttention` computes on its way. All but the output are [..., queries, keys].
struct AttentionSteps {
  SDVariable scaled;
  SDVariable capped;
  /// With -infinity for the hidden keys.
  SDVariable biased;
  SDVariable weights;
  SDVariable output;
};

AttentionSteps attentionSteps(const SDVariable& queries, const SDVariable& keys, const SDVariable& values,
                              const nn::AttentionOptions& options);

/// Turns [batch, length, heads * features] into [batch, heads, length, features]. `heads` is a number or an i64[1].
SDVariable splitHeads(const SDVariable& x, const Operand& heads);
/// The inverse of that.
SDVariable mergeHeads(const SDVariable& x);

/// Turns the pairs whose two members lie along `axis`, which is -1 or -2. It is elementwise on views, so one loop.
SDVariable rotatedPairs(const SDVariable& members, int64_t axis, const SDVariable& cosines, const SDVariable& sines);

}  // namespace dodiff
