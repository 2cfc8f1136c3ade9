#pragma once

// The instructions for each op that a fused loop can hold.

#include <optional>
#include <vector>

#include "graph/graph.h"
#include "runtime/jit/lane.h"

namespace dodiff::jit {

/// An elementwise node's result, from its operands. The node has passed `canFuse`.
Lane applyFormula(const Graph& graph, const Node& node, std::vector<Lane> args);

/// Absent unless the node is a sum, max or min reduction.
std::optional<ReduceOp> reduceOpOf(const Node& node);

}  // namespace dodiff::jit
