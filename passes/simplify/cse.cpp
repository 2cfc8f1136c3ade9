#include "passes/simplify/cse.h"

#include <algorithm>
#include <unordered_map>

#include "graph/structure.h"
#include "passes/rewrite/edit.h"

namespace dodiff {
namespace {

/// In a canonical order, so that a + b equals b + a.
ValueIds operandsOf(const Node& node) {
  ValueIds operands = node.inputs;
  if (node.op->traits.commutative) std::ranges::sort(operands);
  return operands;
}

size_t hashOf(const Graph& graph, const Node& node) {
  constexpr size_t kOddMultiplier = 0x9e3779b97f4a7c15;
  const bool isOnlyOp = !node.inputs.empty() && node.attributes.empty() && node.regions.empty();
  size_t hash = std::hash<std::string>()(isOnlyOp ? node.op->name : structureOf(graph, node));
  for (const ValueId operand : operandsOf(node)) hash = (hash * kOddMultiplier) + operand;
  return hash;
}

}  // namespace

void mergeCommonSubexpressions(Graph& graph) {
  GraphEdit edit(graph);
  std::unordered_multimap<size_t, const Node*> seen(edit.oldNodes());
  for (NodeId id = 0; id < edit.oldNodes(); ++id) {
    const Node& node = edit.update(id);
    const size_t hash = hashOf(graph, node);
    const auto [first, last] = seen.equal_range(hash);
    const auto duplicate = std::find_if(first, last, [&](const auto& entry) {
      const Node& other = *entry.second;
      return operandsOf(other) == operandsOf(node) && structureOf(graph, other) == structureOf(graph, node);
    });
    if (duplicate == last) {
      seen.emplace(hash, &node);
      continue;
    }
    for (size_t i = 0; i < node.outputs.size(); ++i) edit.replace(node.outputs[i], duplicate->second->outputs[i]);
  }
  edit.finish();
}

}  // namespace dodiff
