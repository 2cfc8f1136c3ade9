#pragma once

// The classes of shapes on which a kernel of ours is clearly faster than oneDNN's. All others go to oneDNN. The rules
// follow from `./dev bench kernels`, and docs/performance.md has its figures.

#include "graph/graph.h"

namespace dodiff {

/// For an `mmul` whose sizes are known.
bool gemmBeatsOneDnn(const Graph& graph, const Node& node);

/// For any of the three convolution ops, without groups.
bool implicitGemmBeatsOneDnn(const Graph& graph, const Node& node);

}  // namespace dodiff
