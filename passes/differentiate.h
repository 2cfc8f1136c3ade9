#pragma once

#include <span>

#include "graph/graph.h"

namespace dodiff {

/// Appends the gradients of `sum(loss)` with respect to the values `wrt`, and returns them.
/// Throws, and adds nothing, if a value is not floating-point or ops on the way lack a rule; it lists them all.
ValueIds differentiate(Graph& graph, ValueId loss, std::span<const ValueId> wrt);

}  // namespace dodiff
