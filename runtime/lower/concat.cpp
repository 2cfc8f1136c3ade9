#include "runtime/lower/concat.h"

#include "runtime/schedule/copy.h"

namespace dodiff {

Arrays lowerConcat(const LowerContext& c) {
  // The result keeps the first part's order of axes, such as channels last.
  const Array result =
      c.builder().allocate(c.dtype(), Layout::packed(c.resultType().sizes(), c.operand().layout.order()));
  const size_t axis = normalizeAxis(c.attr<int64_t>("axis"), c.rank());
  Layout slice = result.layout;
  std::vector<StridedCopy> pieces;
  for (const Array& part : c.operands()) {
    slice.sizes = part.sizes();
    pieces.push_back({part.layout, slice});
    slice.offset += slice.sizes[axis] * slice.strides[axis];
  }
  c.builder().emit(copyKernel(c.dtype(), pieces, c.builder().threads()), c.operands(), {result});
  return {result};
}

}  // namespace dodiff
