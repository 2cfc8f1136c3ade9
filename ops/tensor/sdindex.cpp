#include <dodiff/indexing.h>
#include <dodiff/sdindex.h>
#include <dodiff/slicing.h>

#include "ops/support/family.h"
#include "ops/support/operands.h"
#include "ops/support/positions.h"

namespace dodiff {
namespace {

SDVariable sliceAt(const SDVariable& x, const SDVariable& position, int64_t axis) {
  const Tensor* known = knownValue(position);
  const Tensor* length = knownValue(sizeAt(x, axis));
  if (known != nullptr && length != nullptr) {
    const auto index = known->item<int64_t>();
    const auto size = length->item<int64_t>();
    if (index < -size || index >= size) fail("point {} is out of range for axis {} of {}", index, axis, typeOf(x));
  }
  return gather(x, position, axis);
}

}  // namespace

SDIndex SDIndex::point(const Operand& position, KeepDims keep) {
  SDIndex index;
  index.point_ = position;
  index.keep_ = keep;
  return index;
}

SDIndex SDIndex::interval(const Bound& begin, const Bound& end) { return interval(begin, 1, end); }

SDIndex SDIndex::interval(const Bound& begin, int64_t stride, const Bound& end) {
  if (stride == 0) fail("the stride of an interval cannot be 0");
  SDIndex index;
  index.begin_ = begin;
  index.stride_ = stride;
  index.end_ = end;
  return index;
}

SDIndex SDIndex::inclusive() const {
  SDIndex index = *this;
  index.isInclusive_ = true;
  return index;
}

SDVariable SDIndex::pick(const SDVariable& x, int64_t axis) const {
  if (point_) {
    const SDVariable slice = sliceAt(x, integerBeside(x, *point_), axis);
    return keep_ == KeepDims::yes ? expandDims(slice, {axis}) : slice;
  }
  if (!begin_ && !end_ && stride_ == 1) return x;
  const bool rises = stride_ > 0;
  const int64_t farthest = rises ? INT64_MAX : INT64_MIN;
  const SDVariable begin = integerBeside(x, begin_.value_or(rises ? 0 : -1));
  SDVariable end = integerBeside(x, end_.value_or(farthest));
  if (isInclusive_) {
    // A step past the last element would wrap around to the first.
    end = where((end == (rises ? -1 : 0)) | (end == farthest), farthest, end + (rises ? 1 : -1));
  }
  return stridedSlice(x, expandDims(begin, {0}), expandDims(end, {0}), {stride_}, {axis});
}

SDVariable get(const SDVariable& x, const std::vector<SDIndex>& indices) {
  if (x.hasRank() && std::ssize(indices) > x.rank()) {
    fail("{} indices are too many for {:?}, which is {}", indices.size(), x.name(), typeOf(x));
  }
  // A value of its own, so that naming the result never renames x.
  SDVariable part = identity(x);
  for (int64_t axis = 0; const SDIndex& index : indices) {
    part = index.pick(part, axis);
    if (index.keep_ == KeepDims::yes) ++axis;
  }
  return part;
}

SDVariable put(const SDVariable& x, const std::vector<SDIndex>& indices, const Operand& values) {
  const SDVariable places = get(positionsOf(x), indices);
  return reshape(scatter(flattened(x), places, broadcastTo(scalarLike(x, values), shape(places))), shape(x));
}

}  // namespace dodiff
