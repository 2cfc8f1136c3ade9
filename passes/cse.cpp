#include "passes/cse.h"

#include <algorithm>
#include <unordered_map>

#include <fmt/ranges.h>

#include "graph/copy.h"
#include "graph/structure.h"

namespace dodiff {

void mergeCommonSubexpressions(Graph& graph) {
  Graph merged;
  GraphCopier copier(graph, merged);
  std::unordered_map<std::string, const Node*> known;
  for (const Node& node : graph.nodes()) {
    ValueIds operands = copier(node.inputs);
    if (node.op->traits.commutative) std::ranges::sort(operands);
    const Node*& twin = known[fmt::format("{}{}", operands, structureOf(graph, node))];
    if (twin == nullptr) twin = &copier.copy(node);
    copier.bind(node.outputs, twin->outputs);
  }
  merged.setOutputs(copier(graph.outputs()));
  graph = std::move(merged);
}

}  // namespace dodiff
