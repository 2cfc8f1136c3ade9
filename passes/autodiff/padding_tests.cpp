#include "passes/autodiff/padding_tests.h"

#include <algorithm>
#include <cmath>

#include "graph/walk.h"

namespace dodiff {

bool testsFiniteness(const Graph& graph, const Node& node) {
  if (node.inputs.size() != 2 || graph.type(node.outputs[0]).dtype != DType::boolean) return false;
  const auto isInfinite = [&](ValueId operand) {
    const std::optional<Tensor>& bound = graph.value(operand).constant;
    return bound && bound->size() == 1 && std::isinf(bound->item<double>());
  };
  return node.inputs[0] == node.inputs[1] || std::ranges::any_of(node.inputs, isInfinite);
}

bool PaddingTests::isOrigin(const Node& node) const {
  if (node.is(kPlaceholder)) return !graph_.names().isChosen(node.outputs[0]);
  const auto holdsTest = [](const Region& region) { return anyNode(*region, testsFiniteness); };
  return testsFiniteness(graph_, node) || std::ranges::any_of(node.regions, holdsTest);
}

bool PaddingTests::mayMarkExample(const SDVariable& condition) {
  const auto keyOf = [&](ValueId value) { return graph_.value(graph_.producer(value).outputs[0]).serial; };
  const auto isAnswered = [&](ValueId value) { return answers_.contains(keyOf(value)); };
  const ValueId root = graph_.idOf(condition);
  for (const NodeId id : nodesUpTo(graph_, {&root, 1}, isAnswered)) {
    const Node& node = graph_.node(id);
    bool follows = isOrigin(node);
    for (size_t i = 0; i < node.inputs.size() && !follows; ++i) {
      const bool readsElements = node.op->role(i) == Role::data || node.op->role(i) == Role::selector;
      follows = readsElements && answers_.at(keyOf(node.inputs[i]));
    }
    answers_[keyOf(node.outputs[0])] = follows;
  }
  return answers_.at(keyOf(root));
}

}  // namespace dodiff
