#pragma once

#include "graph/graph.h"

namespace dodiff {

/// Algebraic simplification, constant folding and dead code elimination, for a graph with bindable types.
/// Rounding may change, but no NaN, infinity or broadcast is lost.
void simplify(Graph& graph);

}  // namespace dodiff
