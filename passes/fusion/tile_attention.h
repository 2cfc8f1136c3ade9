#pragma once

#include "graph/walk.h"

namespace dodiff {

/// Makes two `tiled_attention` nodes of each attention that has derivatives: one for its result, and one for those. The
/// second computes the scores anew, from each query's largest score and sum of weights, which the first has saved.
/// Both compute their masks tile by tile where they can. For that, a long attention without derivatives gets a node
/// too.
///
/// It works on the derivatives as they were built, so it needs nothing from the rules. An attention is left alone if
/// anything else reads its scores or their gradient, as the gradient of a bias does. Returns the shapes of the scores.
std::vector<Shape> tileAttention(Graph& graph, const NodeTest& canFuse);

}  // namespace dodiff
