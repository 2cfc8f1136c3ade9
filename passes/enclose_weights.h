#pragma once

#include "graph/graph.h"

namespace dodiff {

/// Moves the variables and large constants that branches and loops capture into their regions, so that the regions'
/// own plans can fold and pack them. The result is for running only: no gradient reaches those any more.
void encloseWeights(Graph& graph);

}  // namespace dodiff
