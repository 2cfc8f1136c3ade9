#include "runtime/lower/concat.h"

#include "runtime/schedule/copy.h"

namespace dodiff {

Arrays lowerConcat(const LowerContext& c) {
  // The result keeps the first part's order of axes, such as channels last.
  const Array result = c.builder().allocate(c.dtype(), Layout::packed(c.resultSizes(), c.operand().layout.order()));
  const size_t axis = normalizeAxis(c.attr<int64_t>("axis"), c.rank());
  Layout slice = result.layout;
  std::vector<StridedCopy> pieces;
  Arrays parts = c.operands();
  std::erase_if(parts, [&](const Array& part) { return part.sizes()[axis] == 0; });
  for (const Array& part : parts) {
    slice.sizes = part.sizes();
    pieces.push_back({part.layout, slice});
    slice.offset += slice.sizes[axis] * slice.strides[axis];
  }
  c.builder().emit(copyKernel(c.dtype(), pieces, c.builder().threads()), parts, {result});
  return {result};
}

}  // namespace dodiff
