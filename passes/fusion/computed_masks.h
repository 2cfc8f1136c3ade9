#pragma once

// A *computed mask* has an element for each query and key, but follows elementwise from values that have not: a causal
// mask from positions, its product with a padding mask, or the draws of a dropout. A kernel computes it tile by tile.

#include <map>

#include "graph/walk.h"

namespace dodiff {

class ComputedMasks {
 public:
  ComputedMasks(const Graph& graph, const NodeTest& canFuse) : graph_(&graph), canFuse_(&canFuse) {}

  bool contains(ValueId value);

 private:
  const Graph* graph_;
  const NodeTest* canFuse_;
  std::map<ValueId, bool> known_;
};

/// Makes computed masks of what would be one but for a view or a random op, for scores of these shapes.
void exposeComputedMasks(Graph& graph, std::span<const Shape> scores, const NodeTest& canFuse);

/// Makes a `tiled_attention` node of each reduction of such a mask along the keys. Fused loops would store the mask
/// where it changes from 64-bit positions to floats.
void tileMaskReductions(Graph& graph, std::span<const Shape> scores, const NodeTest& canFuse);

}  // namespace dodiff
