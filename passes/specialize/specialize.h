#pragma once

#include <optional>
#include <span>

#include "graph/graph.h"
#include "graph/walk.h"

namespace dodiff {

/// What one plan may assume about an input.
struct InputFacts {
  Type type;
  /// Set if a shape in the graph depends on the contents of the input.
  std::optional<Tensor> value;
};

/// The role of each operand. For a control flow node, that follows from how its regions use the operand.
std::vector<Role> rolesOf(const Node& node);

/// For each value, whether a size or an axis in the graph depends on its contents.
std::vector<bool> decidesShapes(const Graph& graph);

/// Shape specialization: copies the graph for these inputs and infers it anew, so that every shape is static. It also
/// folds constants, upcasts f16 and bf16 arithmetic to f32, and decomposes each composite op for which `hasKernel` does
/// not hold. The placeholders keep their order.
Graph specialize(const Graph& graph, std::span<const InputFacts> inputs, const NodeTest& hasKernel);

}  // namespace dodiff
