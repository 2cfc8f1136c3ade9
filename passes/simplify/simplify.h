#pragma once

#include "graph/graph.h"

namespace dodiff {

/// Applies algebraic identities to a graph whose types are concrete, and removes dead code.
/// Rounding may change, but no NaN, infinity or broadcast is lost.
void simplify(Graph& graph);

}  // namespace dodiff
