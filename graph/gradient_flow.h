#pragma once

// Which values a gradient passes through. The cost follows the part of the graph that is concerned.

#include <span>
#include <unordered_set>

#include "graph/graph.h"

namespace dodiff {

using ValueSet = std::unordered_set<ValueId>;

/// Whether the node's results can change smoothly with that operand.
bool carriesGradient(const Node& node, size_t input);

/// The floats and quantized integers that change smoothly with one of `wrt`, among these and what `roots` depend on.
ValueSet activeValues(const Graph& graph, std::span<const ValueId> wrt, std::span<const ValueId> roots);

/// The `active` values that a gradient reaches on its way back from `roots`.
ValueSet reachedValues(const Graph& graph, std::span<const ValueId> roots, const ValueSet& active);

}  // namespace dodiff
