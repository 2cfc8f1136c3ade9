#include "runtime/kernels/resample.h"

#include <algorithm>

#include "graph/dispatch.h"
#include "graph/fail.h"
#include "graph/structure.h"
#include "ops/resample.h"

namespace dodiff {
namespace {

/// The order of the data's axes in memory, but with the batch axes first.
std::vector<size_t> nesting(const Layout& data, size_t batchRank) {
  std::vector<size_t> order = data.order();
  std::ranges::stable_sort(order, {}, [&](size_t axis) { return std::min(axis, batchRank); });
  return order;
}

}  // namespace

Arrays lowerResample(const LowerContext& c) {
  Scheduler& scheduler = c.scheduler();
  const std::vector<size_t> order = nesting(c.operand().layout, c.rank(1) - 2);
  const Layout packed = Layout::packed(c.operand().sizes(), order);
  Arrays inputs = {scheduler.inLayout(c.operand(), packed)};
  for (size_t i = 1; i < c.inputCount(); ++i) inputs.push_back(scheduler.rowMajor(c.operand(i)));
  const Array result = scheduler.allocate(c.dtype(), Layout::packed(c.resultType().sizes(), order));

  const size_t axis = std::ranges::find(order, normalizeAxis(c.attr<int64_t>("axis"), c.rank())) - order.begin();
  const Resampler loops(packed.permuted(order).sizes, axis, c.operand(1).sizes());
  const Graph* graph = &c.graph();
  const Node* node = &c.node();
  const auto launch = [=, dtype = c.dtype()](std::span<std::byte* const> operands, std::byte*) {
    const auto run = [&]<class T>() {
      const auto* weights = operands.size() == 4 ? reinterpret_cast<const T*>(operands[2]) : nullptr;
      loops.collect(reinterpret_cast<const T*>(operands[0]), reinterpret_cast<const int32_t*>(operands[1]), weights,
                    reinterpret_cast<T*>(operands.back()));
    };
    withContext([&] { return graph->describe(*node); }, [&] { dispatch<Kinds::floating>(dtype, run); });
  };
  scheduler.emit({.implementation = "resample",
                  .instantiate = stateless(launch),
                  .signature = [=] { return structureOf(*graph, *node); }},
                 inputs, {result});
  return {result};
}

}  // namespace dodiff
