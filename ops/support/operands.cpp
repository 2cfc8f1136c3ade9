#include "ops/support/operands.h"

#include <algorithm>

#include <dodiff/slicing.h>

#include "graph/tensor/limits.h"
#include "ops/support/family.h"

namespace dodiff {

SDVariable joinSizes(const std::vector<Operand>& parts) {
  Variables vectors = toVariables(parts);
  for (SDVariable& part : vectors) {
    if (part.rank() == 0) part = expandDims(part, {0});
  }
  return concat(vectors, 0);
}

int64_t lengthOf(const SDVariable& list) {
  if (!typeOf(list).isConcrete() || list.rank() != 1) {
    fail("{:?} must be a vector of a known length, but is {}", list.name(), typeOf(list));
  }
  const int64_t length = list.getShape()[0].number();
  checkLimit(&Limits::rank, length, fmt::format("{:?} has items for", list.name()));
  return length;
}

SDVariable productOf(const SDVariable& list, int64_t length) {
  SDVariable product = scalarLike(list, 1);
  for (int64_t i = 0; i < length; ++i) product *= component(list, i);
  return product;
}

SDVariable widened(const SDVariable& x) { return isHalf(x.dataType()) ? castTo(x, DType::f32) : x; }

SDVariable flattened(const SDVariable& x) { return reshape(x, expandDims(size(x), {0})); }

SDVariable countUpTo(const SDVariable& indices) { return maximum(max(indices), -1) + 1; }

SDVariable beforeOnes(const SDVariable& x, int64_t count) {
  return count == 0 ? x : expandDims(x, axisRange(-count, 0));
}

SDVariable component(const SDVariable& x, int64_t index) {
  return squeeze(stridedSlice(x, {index}, {index + 1}, {1}, {-1}), {-1});
}

bool canMatch(std::span<const Dim> a, std::span<const Dim> b) {
  return std::ranges::equal(a, b, [](const Dim& x, const Dim& y) { return unify(x, y).has_value(); });
}

void expectShape(std::string_view what, const SDVariable& x, const Shape& shape, std::string_view description) {
  if (x.hasRank() && !canMatch(x.getShape(), shape)) fail("{} must be {}, but is {}", what, description, typeOf(x));
}

}  // namespace dodiff
