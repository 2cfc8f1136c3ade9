#pragma once

#include "graph/graph.h"

namespace dodiff {

/// Algebraic simplification, constant folding and dead code elimination, for a graph with bindable types.
/// Rounding may change, but no NaN, infinity or broadcast is lost.
void simplify(Graph& graph);

/// Turns each matmul whose inner size is 1, as in the gradient of weights for one example, into a product that loops
/// can fuse.
void expandOuterProducts(Graph& graph);

}  // namespace dodiff
