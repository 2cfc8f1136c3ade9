#include "graph/walk.h"

#include <algorithm>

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

std::vector<bool> dependsOnInputs(const Graph& graph) {
  std::vector<bool> depends;
  const auto varies = [&](ValueId input) -> bool { return depends[graph.value(input).producer]; };
  for (const Node& node : graph.nodes())
    depends.push_back(node.is(kPlaceholder) || std::ranges::any_of(node.inputs, varies));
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
  const std::vector<size_t> uses = useCounts(graph);
  ValueIds unread;
  for (ValueId id = 0; id < uses.size(); ++id) {
    // The builders of branches and loops pass on those of their results that are meant to be seen.
    const Node& node = graph.producer(id);
    if (uses[id] == 0 && !node.isLeaf() && !node.op->traits.controlFlow) unread.push_back(id);
  }
  return unread;
}

}  // namespace dodiff
