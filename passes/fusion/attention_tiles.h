#pragma once

// Finds all that a graph computes from the scores of one attention, forward and backward.

#include <optional>
#include <set>

#include "graph/walk.h"
#include "passes/rewrite/softmax.h"

namespace dodiff {

struct AttentionTiles {
  bool contains(ValueId value) const { return values.contains(value); }

  SoftmaxParts softmax;
  Type type;
  /// The tiles (see tiled_attention.h), their transposes, and their reductions along the keys.
  std::set<ValueId> values;
  /// The matmuls among the tiles: the raw scores, and the gradient of the weights.
  std::set<ValueId> products;
  /// The matmuls that read tiles: the attention's result, and the gradients of its queries, keys and values.
  std::set<ValueId> results;
};

/// The attentions of which nothing else reads a tile. They share no value. Softmax has to be decomposed already.
std::vector<AttentionTiles> findAttentionTiles(const Graph& graph, const NodeTest& canFuse);

}  // namespace dodiff
