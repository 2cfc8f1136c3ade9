#pragma once

#include <optional>
#include <span>

#include "graph/graph.h"
#include "graph/walk.h"

namespace dodiff {

/// What one plan may assume about an input.
struct InputFacts {
  Type type;
  /// Given where the input's value decides a size.
  std::optional<Tensor> value;
};

/// What the node does with each operand, also within its regions.
std::vector<Role> rolesOf(const Node& node);

/// For each value, whether a size or an axis in the graph is computed from its elements.
std::vector<bool> decidesShapes(const Graph& graph);

/// Replays the graph with real sizes, so that every type is concrete. On the way it folds constants, computes f16 and
/// bf16 in f32, and decomposes each composite op for which `hasKernel` does not hold. The placeholders keep their
/// order.
Graph specialize(const Graph& graph, std::span<const InputFacts> inputs, const NodeTest& hasKernel);

}  // namespace dodiff
