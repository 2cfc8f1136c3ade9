#pragma once

// What each op of a graph means in a loop.

#include <optional>
#include <vector>

#include "graph/graph.h"
#include "runtime/jit/lane.h"

namespace dodiff::jit {

/// An elementwise node's result, from its operands. The node has passed `canFuse`.
Lane applyFormula(const Graph& graph, const Node& node, std::vector<Lane> args);

/// Absent unless the node is a reduction that loops know.
std::optional<ReduceOp> reduceOpOf(const Node& node);

}  // namespace dodiff::jit
