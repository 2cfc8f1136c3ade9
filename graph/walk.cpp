#include "graph/walk.h"

#include <algorithm>
#include <queue>
#include <set>

#include "graph/settable.h"

namespace dodiff {

std::vector<bool> reachedNodes(const Graph& graph, std::span<const ValueId> roots) {
  std::vector<bool> reached(graph.nodes().size());
  for (const ValueId root : roots) reached[graph.value(root).producer] = true;
  for (auto id = static_cast<NodeId>(reached.size()); id-- > 0;) {
    if (!reached[id]) continue;
    for (const ValueId input : graph.node(id).inputs) reached[graph.value(input).producer] = true;
  }
  return reached;
}

std::vector<NodeId> nodesUpTo(const Graph& graph, std::span<const ValueId> roots,
                              const std::function<bool(ValueId)>& isGiven) {
  // Values are numbered in the order of their nodes, so the walk meets each node's results together.
  std::priority_queue<ValueId> pending(roots.begin(), roots.end());
  std::vector<NodeId> nodes;
  while (!pending.empty()) {
    const ValueId value = pending.top();
    while (!pending.empty() && pending.top() == value) pending.pop();
    const NodeId id = graph.value(value).producer;
    if (isGiven(value) || (!nodes.empty() && nodes.back() == id)) continue;
    nodes.push_back(id);
    for (const ValueId input : graph.node(id).inputs) pending.push(input);
  }
  std::ranges::reverse(nodes);
  return nodes;
}

ValueIds reachedInputs(const Graph& graph, std::span<const ValueId> outputs,
                       const std::function<bool(ValueId)>& isInput) {
  std::set<ValueId> reached;
  nodesUpTo(graph, outputs, [&](ValueId value) {
    if (isInput(value)) reached.insert(value);
    return isInput(value);
  });
  return {reached.begin(), reached.end()};
}

bool anyNode(const Graph& graph, const NodeTest& test) {
  const auto holdsWithin = [&](const Region& region) { return anyNode(*region, test); };
  return std::ranges::any_of(graph.nodes(), [&](const Node& node) {
    return test(graph, node) || std::ranges::any_of(node.regions, holdsWithin);
  });
}

std::vector<bool> dependsOnInputs(const Graph& graph) {
  std::vector<bool> depends;
  const auto varies = [&](ValueId input) -> bool { return depends[graph.value(input).producer]; };
  for (const Node& node : graph.nodes())
    depends.push_back(node.is(kPlaceholder) || node.is(kSizeValue) || std::ranges::any_of(node.inputs, varies));
  return depends;
}

std::vector<size_t> useCounts(const Graph& graph) {
  std::vector<size_t> counts(graph.valueCount());
  for (const Node& node : graph.nodes()) {
    for (const ValueId input : node.inputs) ++counts[input];
  }
  for (const ValueId output : graph.outputs()) ++counts[output];
  return counts;
}

std::vector<std::vector<NodeId>> consumers(const Graph& graph) {
  std::vector<std::vector<NodeId>> readers(graph.valueCount());
  for (NodeId id = 0; id < graph.nodes().size(); ++id) {
    for (const ValueId input : graph.node(id).inputs) readers[input].push_back(id);
  }
  return readers;
}

ValueIds leaves(const Graph& graph, const OpDef& kind) {
  ValueIds found;
  for (const Node& node : graph.nodes()) {
    if (node.is(kind)) found.push_back(node.outputs[0]);
  }
  return found;
}

ValueIds defaultOutputs(const Graph& graph) {
  if (!graph.outputs().empty()) return graph.outputs();
  std::vector<size_t> uses = useCounts(graph);
  for (const Node& node : graph.nodes()) {
    // A query of static sizes or a `fixed` node does not count as a use, and is no output itself.
    const bool givesKnownSizes =
        !node.isLeaf() && node.op->role(0) == Role::sizesOnly && graph.value(node.outputs[0]).constant;
    if (!givesKnownSizes && !node.is(kFixed)) continue;
    --uses[node.inputs[0]];
    ++uses[node.outputs[0]];
  }
  ValueIds unread;
  for (ValueId id = 0; id < uses.size(); ++id) {
    // The unread results of control flow nodes are internal: their builders wrap those that are meant for the user.
    const Node& node = graph.producer(id);
    if (uses[id] == 0 && !node.isLeaf() && !node.op->traits.controlFlow) unread.push_back(id);
  }
  return unread;
}

}  // namespace dodiff
