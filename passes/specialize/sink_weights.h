#pragma once

#include "graph/graph.h"

namespace dodiff {

/// Constant sinking: moves the variables and constants that branches and loops capture into their regions, so that the
/// plans of the regions can fold and prepack them. The result is only for running, since gradients no longer reach
/// them.
void sinkWeightsIntoRegions(Graph& graph);

}  // namespace dodiff
