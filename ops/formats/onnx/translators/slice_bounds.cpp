#include "ops/formats/onnx/translators/slice_bounds.h"

#include <algorithm>

#include <dodiff/generators.h>
#include <dodiff/indexing.h>

#include "graph/tensor/convert.h"
#include "ops/support/family.h"

namespace dodiff::onnx_ops {
namespace {

bool isKnownWithin(const SDVariable& list, int64_t least, int64_t most = INT64_MAX) {
  const Tensor* known = knownValue(list);
  const auto isWithin = [&](int64_t item) { return least <= item && item <= most; };
  return known != nullptr && std::ranges::all_of(toVector<int64_t>(*known), isWithin);
}

SDVariable axisLengths(const SDVariable& x, const SliceBounds& bounds) {
  return gather(shape(x), bounds.axes ? bounds.axes : range(size(bounds.begin)));
}

}  // namespace

SDVariable importedBegin(const SDVariable& x, const SliceBounds& bounds) {
  if (isKnownWithin(bounds.strides, 1) || isKnownWithin(bounds.begin, -1)) return bounds.begin;
  return maximum(castTo(bounds.begin, DType::i64), -axisLengths(x, bounds));
}

SDVariable exportedEnd(const SDVariable& x, const SliceBounds& bounds) {
  const auto& [begin, end, strides, axes] = bounds;
  // ONNX Runtime takes the largest i32 or i64 for "no end", also backwards.
  const bool meansTheSame = isKnownWithin(begin, -1) && isKnownWithin(end, INT64_MIN, INT32_MAX - 1);
  if (isKnownWithin(strides, 1) || meansTheSame) return end;
  const SDVariable lengths = axisLengths(x, bounds);
  return where((strides < 0) & (begin < -lengths), 0, where(end > lengths, lengths, end));
}

}  // namespace dodiff::onnx_ops
