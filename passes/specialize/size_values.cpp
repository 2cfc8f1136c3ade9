#include "passes/specialize/size_values.h"

#include <algorithm>

#include "graph/bound.h"
#include "graph/infer.h"
#include "graph/support/lists.h"
#include "ops/control_flow/ops.h"

namespace dodiff {
namespace {

bool isSmallForAllSizes(const Type& type) {
  return type.isConcrete() && elementCount(type.sizes()) <= kMaxInferredElements;
}

Tensor fixedContents(const Value& value) {
  Guards& guards = *Guards::current();
  if (value.slot) return guards.fixed(*value.slot);
  for (const Dim& element : value.elements) areEqual(element, guards.hint()(element));
  return bound(value, guards.hint()).constant.value();
}

}  // namespace

Variables foldSizeElements(const Site& site) {
  Graph& graph = site.graph();
  const ValueIds& results = site.node().outputs;
  const auto isKnown = [&](ValueId id) { return graph.value(id).isKnownWhenBound(); };
  if (site.node().isLeaf() || !std::ranges::all_of(results, isKnown)) return {};
  return mapped(results, [&](ValueId id) { return graph.handle(graph.addKnown(graph.value(id))); });
}

Variables foldSizeArithmetic(const Site& site, const std::vector<bool>& decidesShapes) {
  Graph& graph = site.graph();
  const Node& node = site.node();
  const auto isKnown = [&](ValueId id) { return graph.value(id).isKnownWhenBound(); };
  const auto isConstant = [&](ValueId id) { return graph.value(id).constant.has_value(); };
  const auto isBindable = [&](ValueId id) { return graph.type(id).isBindable(); };
  const auto isSmall = [&](ValueId id) { return isSmallForAllSizes(graph.type(id)); };
  const auto decides = [&](ValueId id) -> bool { return decidesShapes[id]; };
  if (!std::ranges::all_of(node.inputs, isKnown) || std::ranges::all_of(node.inputs, isConstant)) return {};
  if (!(site.op().eval || site.op().view) || !std::ranges::all_of(node.outputs, isBindable)) return {};
  if (std::ranges::none_of(node.outputs, decides) && !std::ranges::all_of(joined(node.inputs, node.outputs), isSmall)) {
    return {};
  }

  size_t slot = evaluateWhenBound(graph, node);
  return mapped(node.outputs, [&](ValueId id) {
    Value result{.type = graph.type(id), .slot = slot++};
    if (decides(id) && isSmall(id) && isInteger(result.type.dtype)) {
      setElements(result, Guards::current()->elementsOf(*result.slot));
    }
    return graph.handle(graph.addKnown(result));
  });
}

Variables fixControlOperand(const Site& site) {
  const size_t index = site.is(kIf) ? 0 : 1;
  if (!(site.is(kIf) || site.op().traits.reduction) || index >= site.inputCount()) return {};
  const Value& operand = site.graph().value(site.node().inputs[index]);
  if (operand.constant || !operand.isKnownWhenBound()) return {};
  Variables operands = site.args();
  operands[index] = site.constant(fixedContents(operand));
  return site.rebuild(operands);
}

}  // namespace dodiff
