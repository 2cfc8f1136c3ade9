#pragma once

#include "graph/graph.h"

namespace dodiff {

/// Common subexpression elimination (CSE): keeps one of each set of nodes with the same op, attributes and operands.
void mergeCommonSubexpressions(Graph& graph);

}  // namespace dodiff
