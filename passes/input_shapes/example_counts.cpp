#include "passes/input_shapes/example_counts.h"

#include <algorithm>
#include <cmath>

#include "graph/support/fail.h"
#include "graph/support/lists.h"
#include "graph/tensor/convert.h"
#include "ops/support/known_ops.h"

namespace dodiff {

void ExampleCounts::track(const Node& node) {
  if (node.inputs.empty() || examples_ == 1 || values_[node.outputs[0]].isBatched()) return;
  const auto readsOneOf = [&](const std::set<ValueId>& set) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.op->role(i) == Role::data && set.contains(node.inputs[i])) return true;
    }
    return false;
  };
  const bool readsBatch = values_[node.inputs[0]].isBatched();
  if ((readsBatch && node.op->role(0) == Role::sizesOnly) || readsOneOf(counts_)) counts_.insert(node.outputs[0]);
  if ((readsBatch && node.is(kSum)) || (readsOneOf(sums_) && !node.is(kDiv))) sums_.insert(node.outputs[0]);
}

SDVariable ExampleCounts::updated(ValueId value) {
  if (!counts_.contains(value) || isFloat(old_.type(value).dtype)) return values_[value].value;
  if (!updated_.contains(value)) {
    Graph& graph = Graph::of(values_[value].value);
    const Node& node = old_.producer(value);
    const ValueIds operands = mapped(node.inputs, [&](ValueId input) { return graph.idOf(updated(input)); });
    updated_[value] = graph.handle(graph.addCopy(old_, node, operands).outputs[0]);
  }
  return updated_[value];
}

void ExampleCounts::checkDivisor(const Node& node) const {
  if (!node.is(kDiv) && !node.is(kMul)) return;
  const size_t side = node.is(kMul) && sums_.contains(node.inputs[1]) ? 0 : 1;
  const ValueId factor = node.inputs[side];
  if (!sums_.contains(node.inputs[1 - side]) || sums_.contains(factor) || counts_.contains(factor)) return;
  const std::optional<Tensor>& known = old_.value(factor).constant;
  const auto isCount = [&](double number) {
    const double multiple = (node.is(kDiv) ? number : 1 / number) / static_cast<double>(examples_);
    return multiple > 0.5 && std::abs(multiple - std::round(multiple)) < 1e-6 * multiple;
  };
  if (known ? std::ranges::any_of(toVector<double>(*known), isCount) : node.is(kDiv))
    fail("{}: it divides a sum over the examples by what may be their old number", old_.describe(node));
}

}  // namespace dodiff
