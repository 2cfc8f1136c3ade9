#include "ops/tensor/gather_addressing.h"

#include <algorithm>

#include "graph/support/fail.h"
#include "graph/tensor/guards.h"

namespace dodiff {
namespace {

[[noreturn]] void failOutOfRange(int64_t index, size_t axis, int64_t size) {
  fail("index {} is out of range for axis {}, which has size {}", index, axis, size);
}

[[gnu::always_inline]] inline int64_t wrapped(int64_t index, size_t axis, int64_t size) {
  const int64_t place = index < 0 ? index + size : index;
  if (static_cast<uint64_t>(place) >= static_cast<uint64_t>(size)) failOutOfRange(index, axis, size);
  return place;
}

struct IndexedAxis {
  /// For a run of indices. The first counts from `own`, and each next one from `advance` further on.
  void locate(const int64_t* indices, int64_t own, int64_t advance, std::span<int64_t> starts) const {
    const IndexedAxis kept = *this;  // The stores cannot alias a copy.
    for (int64_t& start : starts) {
      start = own + (wrapped(*indices++, kept.axis, kept.size) * kept.stride);
      own += advance;
    }
  }

  size_t axis;
  int64_t size;
  int64_t stride;
};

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
  const int64_t width = countFrom(array, axis + 1);
  const IndexedAxis indexed{axis, array[axis], width};
  const auto locate = [=](int64_t first, std::span<int64_t> starts) {
    const std::span<const int64_t> list = indices.values<int64_t>();
    size_t next = first % std::ssize(list);
    for (int64_t plane = first / std::ssize(list); !starts.empty(); ++plane, next = 0) {
      const size_t count = std::min(list.size() - next, starts.size());
      indexed.locate(&list[next], plane * indexed.size * width, 0, starts.first(count));
      starts = starts.subspan(count);
    }
  };
  return {countBefore(array, axis) * indices.size(), width, locate, countBefore(array, axis)};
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
  const IndexedAxis indexed{axis, array[axis], std::exchange(strides[axis], 0)};
  const auto locate = [=](int64_t first, std::span<int64_t> starts) {
    const int64_t* list = indices.values<int64_t>().data();
    const int64_t columns = indices.shape().back();
    while (!starts.empty()) {
      const int64_t count = std::min(columns - (first % columns), std::ssize(starts));
      indexed.locate(list + first, offsetOf(first, indices.shape(), strides), strides.back(), starts.first(count));
      starts = starts.subspan(count);
      first += count;
    }
  };
  size_t shared = 0;
  while (shared < axis && indices.shape()[shared] == array[shared]) ++shared;
  return {indices.size(), 1, locate, countBefore(array, shared)};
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
  const auto locate = [=](int64_t first, std::span<int64_t> starts) {
    const int64_t* index = indices.values<int64_t>().data() + (first * length);
    for (int64_t& start : starts) {
      int64_t slice = first++ / perBatch;
      for (size_t axis = batch; axis < batch + length; ++axis) {
        slice = (slice * array[axis]) + wrapped(*index++, axis, array[axis]);
      }
      start = slice * width;
    }
  };
  return {elementCount(vectors), width, locate, countBefore(array, batch)};
}

}  // namespace

Places Places::inOrder() const {
  return {count, width, [step = width](int64_t first, std::span<int64_t> starts) {
            for (int64_t& start : starts) start = first++ * step;
          }};
}

Places Places::cutTo(int64_t part) const {
  if (part == width) return *this;
  const int64_t parts = width / part;
  const auto locateParts = [=, locateWhole = locate](int64_t first, std::span<int64_t> starts) {
    const int64_t last = first + std::ssize(starts) - 1;
    int64_t whole = (last / parts) - (first / parts);
    locateWhole(first / parts, starts.first(whole + 1));
    // From the back, which overwrites no start that is still needed.
    for (int64_t i = last - first, within = last % parts; i >= 0; --i) {
      starts[i] = starts[whole] + (within * part);
      if (within-- > 0) continue;
      within = parts - 1;
      --whole;
    }
  };
  return {count * parts, part, locateParts, planes};
}

Places Places::widenedBy(int64_t times) const {
  if (times == 1) return *this;
  const auto locateRows = [times, locateElements = locate](int64_t first, std::span<int64_t> starts) {
    locateElements(first, starts);
    for (int64_t& start : starts) start *= times;
  };
  return {count, width * times, locateRows, planes};
}

Tensor asPlainIndices(const Tensor& indices) {
  if (indices.dataType() == DType::u64) {
    for (const uint64_t index : indices.values<uint64_t>()) {
      if (index > INT64_MAX) fail("index {} is out of range for any axis", index);
    }
  }
  return indices.castTo(DType::i64);
}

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
