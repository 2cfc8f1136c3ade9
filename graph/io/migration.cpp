#include "graph/io/migration.h"

#include <algorithm>

#include "graph/infer.h"
#include "graph/settable.h"
#include "graph/walk.h"

namespace dodiff {
namespace {

bool isSmallIntegerConstant(const Graph& graph, const Node& node) {
  if (!node.isLeaf()) return false;
  const std::optional<Tensor>& constant = graph.value(node.outputs[0]).constant;
  return constant && !isFloat(constant->dataType()) && constant->size() <= kMaxInferredElements;
}

/// In version 1, a branch or loop holds copies of the small integer and bool constants that it uses, or of what follows
/// from them. The file does not tell which those were, and a copy would not follow a change.
void fixCopiedConstants(Graph& graph) {
  const auto holdsCopies = [](const Region& region) { return anyNode(*region, isSmallIntegerConstant); };
  ValueIds constants;
  size_t beforeLastCopy = 0;
  for (const Node& node : graph.nodes()) {
    if (std::ranges::any_of(node.regions, holdsCopies)) beforeLastCopy = constants.size();
    if (isSmallIntegerConstant(graph, node) && graph.names().isChosen(node.outputs[0])) {
      constants.push_back(node.outputs[0]);
    }
  }
  for (const ValueId constant : std::span(constants).first(beforeLastCopy)) {
    fixValue(graph.handle(constant),
             "format 1 built it into the branches and loops after it; build or import the graph again");
  }
}

}  // namespace

void migrate(Graph& graph, uint32_t version) {
  if (version == 1) fixCopiedConstants(graph);
}

}  // namespace dodiff
