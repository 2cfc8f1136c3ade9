#include "runtime/lower/pad.h"

#include <algorithm>

#include "graph/tensor/convert.h"
#include "ops/tensor/padding.h"
#include "runtime/lower/reference.h"

namespace dodiff {

Arrays lowerPad(const LowerContext& c) {
  FragmentBuilder& builder = c.builder();
  const std::vector<size_t> order = c.operand().layout.order();
  const Array source = builder.inLayout(c.operand(), Layout::packed(c.operand().sizes(), order));
  const Array result = builder.allocate(c.dtype(), Layout::packed(c.resultSizes(), order));
  const auto asStored = [&](const Array& array) { return array.with(array.layout.permuted(order)); };

  // `eval` is given the axes in memory order. So the op's list of axes is renumbered or, if it has none, its amounts
  // are reordered.
  Arrays inputs = {asStored(source), c.operand(kPadValue)};
  for (size_t i = kPadBefore; i < c.inputCount(); ++i) {
    const Sizes given = toVector<int64_t>(*c.constant(i));
    Sizes list = given;
    for (size_t j = 0; j < list.size(); ++j) {
      if (i == kPadAxes) list[j] = std::ranges::find(order, normalizeAxis(given[j], order.size())) - order.begin();
      if (c.inputCount() <= kPadAxes) list[j] = given[order[j]];
    }
    inputs.push_back(builder.constant(toTensor(list)));
  }
  builder.emit(referenceKernel(c, inputs, {asStored(result)}), inputs, {result});
  return {result};
}

}  // namespace dodiff
