#include "runtime/cpu/attention/operands.h"

#include <algorithm>

namespace dodiff::cpu {

Array arrayOf(const LowerContext& c, ValueId value) {
  const Graph& region = *c.region(0);
  if (region.value(value).isKnownWhenBound()) return c.builder().known(region.value(value));
  return c.operand(std::ranges::find(region.inputs(), value) - region.inputs().begin());
}

Array withContiguousRows(const LowerContext& c, const Array& array) {
  const Layout& layout = array.layout;
  const bool isContiguous = layout.rank() == 0 || layout.sizes.back() == 1 || layout.strides.back() == 1;
  return isContiguous ? array : c.builder().rowMajor(array);
}

Array readableByLoops(const LowerContext& c, Array array) {
  if (array.layout.rank() > 0 && array.layout.strides.back() == 0) array.layout.sizes.back() = 1;
  return withContiguousRows(c, array);
}

Matrices matricesForHeads(const Layout& layout, Sizes heads, std::span<const int64_t> matrix) {
  std::ranges::copy(matrix.last(2), heads.end() - 2);
  return Matrices::of(layout.broadcastTo(heads), heads.size() - 2, heads.size() - 1);
}

Layout layoutLikeQueries(const Layout& queries, const Sizes& sizes) {
  Sizes querySizes = sizes;
  std::copy(queries.sizes.end() - 2, queries.sizes.end(), querySizes.end() - 2);
  const std::vector<size_t> order = queries.broadcastTo(querySizes).order();
  return order.back() == sizes.size() - 1 ? Layout::packed(sizes, order) : Layout::rowMajor(sizes);
}

std::vector<int64_t> tableOf(const Offsets& offsets) {
  std::vector<int64_t> table(offsets.count());
  offsets.list(0, offsets.count(), 0, table.data());
  return table;
}

}  // namespace dodiff::cpu
