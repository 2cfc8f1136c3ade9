#include "ops/tensor/gather_addressing.h"

#include <algorithm>

#include "graph/support/fail.h"
#include "graph/tensor/guards.h"

namespace dodiff {
namespace {

[[noreturn]] void failOutOfRange(int64_t index, size_t axis, int64_t size) {
  fail("index {} is out of range for axis {}, which has size {}", index, axis, size);
}

int64_t wrapped(int64_t index, size_t axis, int64_t size) {
  if (index < -size || index >= size) failOutOfRange(index, axis, size);
  return index < 0 ? index + size : index;
}

int64_t countFrom(const Sizes& sizes, size_t first) { return elementCount(std::span(sizes).subspan(first)); }
int64_t countBefore(const Sizes& sizes, size_t end) { return elementCount(std::span(sizes).first(end)); }

Shape slicesShape(const InferContext& c) {
  Shape result = c.shape();
  const auto axis = static_cast<int64_t>(normalizeAxis(c.attr<int64_t>("axis"), c.rank()));
  result.insert(result.erase(result.begin() + axis), c.shape(1).begin(), c.shape(1).end());
  return result;
}

Places slicePlaces(const Sizes& array, const Tensor& indices, int64_t attribute) {
  const size_t axis = normalizeAxis(attribute, array.size());
  const int64_t size = array[axis];
  const int64_t width = countFrom(array, axis + 1);
  const std::span<const int64_t> list = indices.values<int64_t>();
  const auto locate = [=](int64_t first, std::span<int64_t> starts) {
    int64_t plane = first / std::ssize(list);
    size_t next = first % std::ssize(list);
    for (int64_t& start : starts) {
      start = ((plane * size) + wrapped(list[next], axis, size)) * width;
      if (++next < list.size()) continue;
      next = 0;
      ++plane;
    }
  };
  return {countBefore(array, axis) * indices.size(), width, locate};
}

Shape elementsShape(const InferContext& c) {
  if (!c.type().shape) return c.shape(1);
  if (c.rank(1) != c.rank()) fail("the indices {} need the rank of {}", c.type(1), c.type());
  const size_t indexed = normalizeAxis(c.attr<int64_t>("axis"), c.rank());
  for (size_t axis = 0; axis < c.rank(); ++axis) {
    const Dim spare = c.shape()[axis] - c.shape(1)[axis];
    if (axis != indexed && isLess(spare, 0) == true) {
      fail("the indices {} are longer than {} along axis {}", c.type(1), c.type(), axis);
    }
  }
  return c.shape(1);
}

/// Where element number `position` of an array of `sizes` lies under `strides`.
int64_t offsetOf(int64_t position, const Sizes& sizes, const Sizes& strides) {
  int64_t offset = 0;
  for (size_t axis = sizes.size(); axis-- > 0; position /= sizes[axis])
    offset += position % sizes[axis] * strides[axis];
  return offset;
}

Places elementPlaces(const Sizes& array, const Tensor& indices, int64_t attribute) {
  const size_t axis = normalizeAxis(attribute, array.size());
  Sizes strides = Layout::rowMajor(array).strides;
  const int64_t step = std::exchange(strides[axis], 0);
  const auto locate = [=, &indices, size = array[axis]](int64_t first, std::span<int64_t> starts) {
    const int64_t* index = indices.values<int64_t>().data() + first;
    const int64_t columns = indices.shape().back();
    const int64_t columnStep = strides.back();
    for (int64_t done = 0; done < std::ssize(starts);) {
      const int64_t rowEnd = std::min(done + columns - ((first + done) % columns), std::ssize(starts));
      for (int64_t own = offsetOf(first + done, indices.shape(), strides); done < rowEnd; ++done, own += columnStep) {
        starts[done] = own + (wrapped(index[done], axis, size) * step);
      }
    }
  };
  return {indices.size(), 1, locate};
}

Shape coordinatesShape(const InferContext& c) {
  const auto batch = c.attr<int64_t>("batchDims");
  const auto rank = static_cast<int64_t>(c.rank());
  if (batch < 0 || batch >= std::ssize(c.shape(1)) || batch > rank) {
    fail("the indices {} into {} cannot have {} batch axes before their last axis", c.type(1), c.type(), batch);
  }
  Shape result = c.shape(1);
  const Dim length = result.back();
  result.pop_back();
  if (!length.isNumber()) throw InferContext::RankUnknown{};
  if (length.number() > rank - batch) {
    fail("the indices {} have {} coordinates, but {} has only {} axes to index", c.type(1), length, c.type(),
         rank - batch);
  }
  for (int64_t axis = 0; axis < batch; ++axis) {
    const std::optional<Dim> size = unify(c.shape()[axis], result[axis]);
    if (!size) fail("the indices {} and {} differ along the batch axis {}", c.type(1), c.type(), axis);
    result[axis] = *size;
  }
  result.insert(result.end(), c.shape().begin() + batch + length.number(), c.shape().end());
  return result;
}

Places coordinatePlaces(const Sizes& array, const Tensor& indices, int64_t attribute) {
  const auto batch = static_cast<size_t>(attribute);
  const int64_t length = indices.shape().back();
  const int64_t width = countFrom(array, batch + length);
  const std::span<const int64_t> vectors = std::span(indices.shape()).first(indices.shape().size() - 1);
  const int64_t perBatch = elementCount(vectors.subspan(batch));
  const auto locate = [=, &array, list = indices.values<int64_t>()](int64_t first, std::span<int64_t> starts) {
    const int64_t* index = list.data() + (first * length);
    for (int64_t& start : starts) {
      int64_t slice = first++ / perBatch;
      for (size_t axis = batch; axis < batch + length; ++axis) {
        slice = (slice * array[axis]) + wrapped(*index++, axis, array[axis]);
      }
      start = slice * width;
    }
  };
  return {elementCount(vectors), width, locate};
}

}  // namespace

const Addressing& bySlices() {
  static const Addressing addressing{"", "axis", slicesShape, slicePlaces};
  return addressing;
}

const Addressing& byElements() {
  static const Addressing addressing{"_elements", "axis", elementsShape, elementPlaces};
  return addressing;
}

const Addressing& byCoordinates() {
  static const Addressing addressing{"_nd", "batchDims", coordinatesShape, coordinatePlaces};
  return addressing;
}

}  // namespace dodiff
