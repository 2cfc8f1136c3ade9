#pragma once

#include <functional>
#include <span>
#include <vector>

#include "graph/graph.h"

namespace dodiff {

/// For each node, whether one of `roots` depends on it.
std::vector<bool> reachedNodes(const Graph& graph, std::span<const ValueId> roots);

/// The nodes that `roots` need, in order. The walk stops at values for which `isGiven` holds.
std::vector<NodeId> nodesUpTo(const Graph& graph, std::span<const ValueId> roots,
                              const std::function<bool(ValueId)>& isGiven);

/// The values for which `isInput` holds that `outputs` need, in order. They cut off what lies behind them.
ValueIds reachedInputs(const Graph& graph, std::span<const ValueId> outputs,
                       const std::function<bool(ValueId)>& isInput);

/// A question about one node.
using NodeTest = std::function<bool(const Graph&, const Node&)>;

/// Whether the test holds for a node of the graph or of a region at any depth.
bool anyNode(const Graph& graph, const NodeTest& test);

/// For each node, whether it depends on a placeholder, or on the sizes of one.
std::vector<bool> dependsOnInputs(const Graph& graph);

/// For each value, how often it is an operand or an output of the graph.
std::vector<size_t> useCounts(const Graph& graph);

/// For each value, the nodes that read it, in order, once for each time that they do.
std::vector<std::vector<NodeId>> consumers(const Graph& graph);

/// The values of the leaves of one kind, in order.
ValueIds leaves(const Graph& graph, const OpDef& kind);

/// The graph's outputs or, if it declares none, the results of ops that nothing reads.
ValueIds defaultOutputs(const Graph& graph);

}  // namespace dodiff
