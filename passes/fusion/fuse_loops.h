#pragma once

#include "graph/walk.h"

namespace dodiff {

/// The most nodes in one fused loop. A longer one would spill registers and gain nothing.
inline constexpr size_t kMaxLoopNodes = 256;

/// Loop fusion. Partitions the nodes for which `canFuse` holds into fusion groups, as large as possible, and outlines
/// each as a `fused_loop`. Then nests the loops that can share an outer loop over rows. All types are bindable.
void fuseLoops(Graph& graph, const NodeTest& canFuse);

}  // namespace dodiff
