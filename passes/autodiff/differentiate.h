#pragma once

#include <span>

#include "graph/graph.h"

namespace dodiff {

/// Reverse-mode differentiation. Given the cotangents of `results`, each of the type of its result, appends the nodes
/// that compute the cotangents of `wrt`, and returns those. Throws, and adds nothing, if a value is not floating-point
/// or ops on the way lack a gradient rule; the message lists all such ops.
Variables pullBack(const Variables& results, const Variables& cotangents, const Variables& wrt);

/// The gradients of `sum(loss)`, by `pullBack` from a cotangent of ones.
ValueIds differentiate(Graph& graph, ValueId loss, std::span<const ValueId> wrt);

}  // namespace dodiff
