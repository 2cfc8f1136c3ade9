#include "tests/support/function.h"

#include <algorithm>

#include "graph/evaluate.h"

namespace dodiff::test {

std::vector<Tensor> Function::evaluate() const {
  const ValueIds ids = graph().idsOf(inputs);
  std::vector<Tensor> placeholders;
  for (const ValueId id : graph().inputs()) {
    const auto position = static_cast<size_t>(std::ranges::find(ids, id) - ids.begin());
    placeholders.push_back(position < ids.size() ? arguments[position] : Tensor());
  }
  graph().setOutputs(graph().idsOf(outputs));
  return dodiff::evaluate(graph(), placeholders);
}

}  // namespace dodiff::test
