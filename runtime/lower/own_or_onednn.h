#pragma once

// The classes of shapes on which our kernels are clearly faster than oneDNN's. All others go to oneDNN. The benchmark
// `kernels` races the two sides and shows how far these rules are from the best choice.

#include <dodiff/executable.h>

#include "graph/graph.h"

namespace dodiff {

bool gemmBeatsOneDnn(const Graph& graph, const Node& node, const CompileOptions& options);
bool implicitGemmBeatsOneDnn(const Graph& graph, const Node& node, const CompileOptions& options);
bool depthwiseBeatsOneDnn(const Graph& graph, const Node& node, const CompileOptions& options);

}  // namespace dodiff
