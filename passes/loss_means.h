#pragma once

#include "graph/graph.h"

namespace dodiff {

/// Turns a `mean` that ends a computation in one number, as that of a loss does, into a sum and a division.
/// `mean` pays for being exact on equal values, which matters only if something else reads them and subtracts it.
void simplifyLossMeans(Graph& graph);

}  // namespace dodiff
