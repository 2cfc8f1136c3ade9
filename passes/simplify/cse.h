#pragma once

#include "graph/graph.h"

namespace dodiff {

/// Keeps one of each set of nodes that compute the same from the same operands.
void mergeCommonSubexpressions(Graph& graph);

}  // namespace dodiff
