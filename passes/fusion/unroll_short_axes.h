#pragma once

#include "graph/walk.h"

namespace dodiff {

/// Unrolls a short last axis of fixed size, such as that of 3 coordinates, before loop fusion. A loop along it would
/// leave most of each vector empty, and end wherever the axis is reduced.
///
/// Each elementwise node becomes one node for each index of the axis, a *component*, whose loop runs along the axes
/// before. A reduction over the axis becomes elementwise, so what comes before and after it fuses into one loop, and
/// pairwise offsets of shape [n, n, 3] are never stored. Values that come from other nodes are sliced, and those that
/// go to others are concatenated. Where these copies would cost more than is gained, the nodes stay as they are.
void unrollShortAxes(Graph& graph, const NodeTest& canFuse);

}  // namespace dodiff
