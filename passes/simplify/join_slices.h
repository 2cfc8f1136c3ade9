#pragma once

#include "graph/graph.h"

namespace dodiff {

/// Several additions to slices of an array of zeros, along one axis, become one `concat` if any two slices are equal or
/// apart. That is the gradient of a vector which was taken apart, as the parameters of a formula are.
void joinSlices(Graph& graph);

}  // namespace dodiff
