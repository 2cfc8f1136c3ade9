#pragma once

#include "graph/graph.h"

namespace dodiff {

/// An `svd` or `eigh` whose vectors nothing reads computes only its values, in less than half the time. Equal nodes
/// have to be merged first.
void dropUnusedVectors(Graph& graph);

}  // namespace dodiff
