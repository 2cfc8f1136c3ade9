#pragma once

#include <span>

#include "graph/graph.h"

namespace dodiff {

/// Appends the gradients of the values `wrt`, given `grads`, those that arrive at `results`, and returns them. Each of
/// `grads` has the type of its result. Throws, and adds nothing, if a value is not floating-point or ops on the way
/// lack a rule; it lists them all.
Variables pullBack(const Variables& results, const Variables& grads, const Variables& wrt);

/// The same for the gradients of `sum(loss)`.
ValueIds differentiate(Graph& graph, ValueId loss, std::span<const ValueId> wrt);

}  // namespace dodiff
