#pragma once

// The instructions for each op that a fused loop can hold.

#include <optional>
#include <vector>

#include "graph/graph.h"
#include "runtime/jit/expr.h"

namespace dodiff::jit {

/// An elementwise node's result, from its operands. The node has passed `canFuse`.
Expr applyFormula(const Graph& graph, const Node& node, std::vector<Expr> args);

/// Absent unless the node is a sum, max or min reduction.
std::optional<ReduceOp> reduceOpOf(const Node& node);

}  // namespace dodiff::jit
