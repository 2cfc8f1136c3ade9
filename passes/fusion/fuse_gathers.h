#pragma once

#include "graph/graph.h"

namespace dodiff {

/// Joins a scatter with the gather that makes its updates, so that these are never stored. That is one round of message
/// passing in a graph network, or the product of a sparse and a dense matrix, and so are their gradients. In a sum, the
/// gathered rows may have a factor each.
void fuseGathers(Graph& graph);

}  // namespace dodiff
