#pragma once

#include <string>

#include "graph/graph.h"

namespace dodiff {

/// Text that is equal for two nodes only if they compute the same from the same operands. Names play no part.
/// A variable or a large constant counts by its address, so the text holds only while it lives.
std::string structureOf(const Graph& graph, const Node& node);

/// The same for nodes that are no leaves.
std::string structureOf(const Node& node);
/// The same for what is known about two values.
std::string structureOf(const Value& value);
/// The same for two graphs.
std::string structureOf(const Graph& graph);

/// The same for the contents of a tensor.
std::string structureOf(const Tensor& tensor);

}  // namespace dodiff
