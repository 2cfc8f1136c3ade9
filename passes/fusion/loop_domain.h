#pragma once

// What a node loops over. These take elementwise nodes and reductions whose types are concrete.

#include <vector>

#include "graph/graph.h"

namespace dodiff {

/// The sizes of the result, or of a reduction's operand.
Sizes domainOf(const Graph& graph, const Node& node);

/// For each axis of the domain, whether the node reduces it.
std::vector<bool> reducedAxes(const Graph& graph, const Node& node);

/// Whether it reads or writes 64-bit elements. Such nodes share loops only with each other.
bool isWide(const Graph& graph, const Node& node);

}  // namespace dodiff
