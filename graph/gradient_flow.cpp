#include "graph/gradient_flow.h"

#include <algorithm>

#include "graph/copy.h"
#include "graph/walk.h"

namespace dodiff {

bool carriesGradient(const Node& node, size_t input) {
  return !node.op->traits.zeroGradient && node.op->role(input) == Role::data;
}

ValueSet activeValues(const Graph& graph, std::span<const ValueId> wrt, std::span<const ValueId> roots) {
  ValueSet active;
  const auto activate = [&](ValueId value) {
    if (isFloat(graph.type(value).dtype)) active.insert(value);
  };
  std::ranges::for_each(wrt, activate);
  if (active.empty()) return active;
  const ValueId earliest = std::ranges::min(active);
  for (const NodeId id : nodesUpTo(graph, roots, [&](ValueId value) { return value <= earliest; })) {
    const Node& node = graph.node(id);
    bool isActive = false;
    bool isQuantized = node.op->traits.quantizes;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (!carriesGradient(node, i) || !active.contains(node.inputs[i])) continue;
      isActive = true;
      isQuantized =
          isQuantized || (isInteger(graph.type(node.inputs[i]).dtype) && node.op->doDiff && node.regions.empty());
    }
    if (!isActive) continue;
    for (const ValueId output : node.outputs) {
      activate(output);
      if (isQuantized && isInteger(graph.type(output).dtype)) active.insert(output);
    }
  }
  return active;
}

ValueSet reachedValues(const Graph& graph, std::span<const ValueId> roots, const ValueSet& active) {
  ValueSet reached;
  std::unordered_set<NodeId> visited;
  ValueIds pending(roots.begin(), roots.end());
  for (size_t next = 0; next < pending.size(); ++next) {
    const ValueId value = pending[next];
    if (!active.contains(value)) continue;
    reached.insert(value);
    if (!visited.insert(graph.value(value).producer).second) continue;
    const Node& node = graph.producer(value);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (carriesGradient(node, i)) pending.push_back(node.inputs[i]);
    }
  }
  return reached;
}

}  // namespace dodiff
