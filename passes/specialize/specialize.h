#pragma once

#include <optional>
#include <span>

#include "graph/graph.h"
#include "graph/walk.h"

namespace dodiff {

/// The role of each operand. For a control flow node, that follows from how its regions use the operand.
std::vector<Role> rolesOf(const Node& node);

/// For each value, whether a size or an axis in the graph depends on its contents.
std::vector<bool> decidesShapes(const Graph& graph);

/// Shape specialization: copies the graph for inputs of which this is known, and infers it anew, so that every type is
/// bindable. What decides sizes becomes a constant or a `size_value`. It also folds constants, upcasts f16 and bf16
/// arithmetic to f32, and decomposes each composite op for which `hasKernel` does not hold. The placeholders keep their
/// order. Inputs with symbols need `Guards`.
Graph specialize(const Graph& graph, std::span<const Value> inputs, const NodeTest& hasKernel);

}  // namespace dodiff
