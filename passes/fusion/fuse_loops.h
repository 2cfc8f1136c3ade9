#pragma once

#include "graph/walk.h"

namespace dodiff {

/// The most nodes in one loop. Longer ones would spill their registers and gain nothing.
inline constexpr size_t kMaxLoopNodes = 256;

/// Puts every node for which `canFuse` holds into a `fused_loop`, with as many others as it can, and nests the loops
/// that can run row by row together. The types are concrete.
void fuseLoops(Graph& graph, const NodeTest& canFuse);

}  // namespace dodiff
