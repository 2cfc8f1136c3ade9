#include "runtime/lower/resample.h"

#include <algorithm>

#include "graph/structure.h"
#include "graph/support/fail.h"
#include "graph/tensor/dispatch.h"
#include "ops/image/weighted_gather.h"

namespace dodiff {
namespace {

// With this many taps for each result, and this many reads of each element, it pays to transpose the data so that each
// tap reads a contiguous vector.
constexpr int64_t kManyTaps = 8;
constexpr int64_t kManyReads = 4;

/// The order of the kernel's loops over the data's axes: the batch first, and then as they lie in memory.
std::vector<size_t> loopOrder(const Layout& data, size_t axis, const Sizes& table) {
  const size_t batchRank = table.size() - 2;
  const int64_t taps = table[batchRank];
  const bool readsOften = taps >= kManyTaps && taps * table.back() >= kManyReads * data.sizes[axis];
  std::vector<size_t> order = data.order();
  if (readsOften && data.strides[axis] == 1)
    std::ranges::stable_partition(order, [&](size_t other) { return other == axis; });
  std::ranges::stable_sort(order, {}, [&](size_t other) { return std::min(other, batchRank); });
  return order;
}

}  // namespace

Arrays lowerResample(const LowerContext& c) {
  FragmentBuilder& builder = c.builder();
  const size_t axis = normalizeAxis(c.attr<int64_t>("axis"), c.rank());
  const std::vector<size_t> order = loopOrder(c.operand().layout, axis, c.operand(1).sizes());
  const Layout packed = Layout::packed(c.operand().sizes(), order);
  Arrays inputs = {builder.inLayout(c.operand(), packed)};
  for (size_t i = 1; i < c.inputCount(); ++i) inputs.push_back(builder.rowMajor(c.operand(i)));
  const Array result = builder.allocate(c.dtype(), Layout::packed(c.resultSizes(), order));

  const Resampler loops(packed.permuted(order).sizes, std::ranges::find(order, axis) - order.begin(),
                        c.operand(1).sizes());
  const Node* node = &c.node();
  const auto launch = [=, dtype = c.dtype()](std::span<std::byte* const> operands, std::byte*) {
    const auto run = [&]<class T>() {
      const auto* weights = operands.size() == 4 ? reinterpret_cast<const T*>(operands[2]) : nullptr;
      loops.collect(reinterpret_cast<const T*>(operands[0]), reinterpret_cast<const int32_t*>(operands[1]), weights,
                    reinterpret_cast<T*>(operands.back()));
    };
    dispatch<Kinds::floating>(dtype, run);
  };
  builder.emit({.implementation = "resample", .launch = launch, .signature = [=] { return structureOf(*node); }},
               inputs, {result});
  return {result};
}

}  // namespace dodiff
