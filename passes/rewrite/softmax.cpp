#include "passes/rewrite/softmax.h"

#include "graph/match.h"
#include "ops/support/known_ops.h"

namespace dodiff {

bool reducesRows(const Graph& graph, const Node& node) {
  if (!node.op->traits.reduction || node.inputs.size() != 2 || !node.attributes.get<bool>("keepDims")) return false;
  const std::optional<Tensor>& axes = graph.value(node.inputs[1]).constant;
  const size_t rank = graph.type(node.inputs[0]).shape.value().size();
  return axes && axes->size() == 1 && rank > 0 && normalizeAxis(axes->item<int64_t>(), rank) == rank - 1;
}

std::optional<SoftmaxParts> asRowSoftmax(const Graph& graph, ValueId weights) {
  SoftmaxParts parts{.weights = weights};
  const auto rowReduction = [](const OpDef& op, const ValueId* x, ValueId* result) {
    const auto isAlongRows = [](const Graph& graph, ValueId value) {
      return reducesRows(graph, graph.producer(value));
    };
    return m::allOf(m::op(op, m::same(x)), isAlongRows, result);
  };
  const auto shifted = m::op(kSub, &parts.scores, rowReduction(kMax, &parts.scores, &parts.maximum));
  const auto pattern = m::op(kMul, m::allOf(m::op(kExp, shifted), &parts.powers),
                             m::op(kDiv, m::scalar(1), rowReduction(kSum, &parts.powers, &parts.total)));
  return matches(graph, weights, pattern) ? std::optional(parts) : std::nullopt;
}

}  // namespace dodiff
