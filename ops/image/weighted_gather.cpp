#include "ops/image/weighted_gather.h"

#include <algorithm>
#include <array>

#include "graph/threads/parallel.h"
#include "ops/support/family.h"
#include "ops/support/operands.h"
#include "ops/support/registry.h"

namespace dodiff {
namespace {

constexpr int kLinesAtOnce = 4;

int64_t sizeOfAxes(const Sizes& sizes, size_t begin, size_t end) {
  return elementCount(std::span(sizes).subspan(begin, end - begin));
}

/// A pointer into the table of taps: into its indices and, if it has any, its weights.
template <class T>
struct TapPointer {
  TapPointer operator+(int64_t offset) const {
    return {indices + offset, weights != nullptr ? weights + offset : nullptr};
  }
  T weight(int64_t i) const { return weights != nullptr ? weights[i] : 1; }

  const int32_t* indices;
  const T* weights;
};

template <class T>
void setScaled(T* target, T weight, const T* source, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) target[i] = weight * source[i];
}

template <class T>
void addScaled(T* target, T weight, const T* source, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) target[i] += weight * source[i];
}

/// The taps of a range of consecutive results.
template <class T>
struct TapRange {
  TapPointer<T> tap(int64_t k) const { return first + (k * tapStride); }

  TapPointer<T> first;
  int64_t taps;
  int64_t tapStride;
  int64_t results;
};

/// Gathers along the innermost axis, for `lines` rows of `length` elements at once, so that they share each load of a
/// tap.
template <int lines, class T>
void gatherElements(const T* x, int64_t length, const TapRange<T>& all, T* result) {
  for (int64_t p = 0; p < all.results; ++p) {
    std::array<T, lines> totals{};
    for (int64_t k = 0; k < all.taps; ++k) {
      const TapPointer<T> tap = all.tap(k);
      if (tap.indices[p] < 0) continue;
      const T weight = tap.weight(p);
#pragma GCC unroll 8
      for (int i = 0; i < lines; ++i) totals[i] += weight * x[(i * length) + tap.indices[p]];
    }
#pragma GCC unroll 8
    for (int i = 0; i < lines; ++i) result[(i * all.results) + p] = totals[i];
  }
}

/// Gathers whole rows of `width` contiguous elements.
template <class T>
void gatherRows(const T* x, const TapRange<T>& range, int64_t width, T* result) {
  for (int64_t p = 0; p < range.results; ++p, result += width) {
    bool isSet = false;
    for (int64_t k = 0; k < range.taps; ++k) {
      const TapPointer<T> tap = range.tap(k);
      if (tap.indices[p] < 0) continue;
      const T* source = x + (tap.indices[p] * width);
      isSet ? addScaled(result, tap.weight(p), source, width) : setScaled(result, tap.weight(p), source, width);
      isSet = true;
    }
    if (!isSet) std::fill_n(result, width, 0);
  }
}

template <class T>
void scatterRows(const T* x, const TapRange<T>& range, int64_t width, T* result) {
  for (int64_t k = 0; k < range.taps; ++k) {
    const TapPointer<T> tap = range.tap(k);
    for (int64_t p = 0; p < range.results; ++p) {
      if (tap.indices[p] >= 0) addScaled(result + (tap.indices[p] * width), tap.weight(p), x + (p * width), width);
    }
  }
}

size_t axisOf(const NodeContext& c, size_t rank) { return normalizeAxis(c.attr<int64_t>("axis"), rank); }

/// The weights are the last operand, if they are given.
bool hasWeights(const NodeContext& c, size_t operand) { return c.inputCount() > operand; }

DTypes resampleType(const InferContext& c) {
  if (c.dtype(1) != DType::i32) fail("the indices must be i32, but are {}", c.type(1));
  return {checkOperands(c, Kinds::floating)};
}

/// Checks the taps against the data, and returns the axis.
size_t checkTaps(const InferContext& c, size_t weights) {
  const size_t axis = axisOf(c, c.rank());
  const Shape& table = c.shape(1);
  const auto batchOf = [&](const Shape& shape) { return std::span(shape).first(table.size() - 2); };
  if (table.size() < 2 || table.size() - 2 > axis || !canMatch(batchOf(table), batchOf(c.shape()))) {
    fail("the indices {} must be [batch..., taps, count], with the first axes of {} as the batch", c.type(1), c.type());
  }
  if (hasWeights(c, weights) && !canMatch(table, c.shape(weights))) {
    fail("the indices {} and the weights {} differ in shape", c.type(1), c.type(weights));
  }
  return axis;
}

Shapes resampleShape(const InferContext& c) {
  Shape result = c.shape();
  const size_t axis = checkTaps(c, 2);
  result[axis] = c.shape(1).back();
  return {result};
}

Shapes unresampleShape(const InferContext& c) {
  Shape result = c.shape();
  const size_t axis = checkTaps(c, 3);
  if (!unify(result[axis], c.shape(1).back())) fail("{} does not have one item for each of {}", c.type(), c.type(1));
  if (c.dims(2).size() != 1) fail("the length must be one number");
  result[axis] = c.dims(2)[0];
  return {result};
}

/// For each tap, the dot product of what it reads in `data` and what its result gets in `sums`.
SDVariable weightGradient(const SDVariable& data, const SDVariable& sums, const SDVariable& indices, int64_t axis) {
  const SDVariable picked = resample(data, axis, separated({indices}));
  const SDVariable byTap =
      reshape(picked, joinSizes({sizesOf(data, 0, axis), sizesOf(indices, -2), sizesOf(data, axis + 1)}));
  Sizes others;
  for (int64_t other = indices.rank() - 2; other < data.rank(); ++other) {
    if (other != axis) others.push_back(other < axis ? other : other + 1);
  }
  return sum(byTap * expandDims(sums, {axis}), others);
}

Variables resampleGradients(const GradContext& c) {
  const auto axis = static_cast<int64_t>(axisOf(c, c.arg().rank()));
  const Taps taps{c.arg(1), hasWeights(c, 2) ? c.arg(2) : SDVariable()};
  Variables gradients = {unresample(c.grad(), axis, taps, sizeAt(c.arg(), axis)), {}};
  if (taps.weights) gradients.push_back(weightGradient(c.arg(), c.grad(), taps.indices, axis));
  return gradients;
}

Variables unresampleGradients(const GradContext& c) {
  const auto axis = static_cast<int64_t>(axisOf(c, c.arg().rank()));
  const Taps taps{c.arg(1), hasWeights(c, 3) ? c.arg(3) : SDVariable()};
  Variables gradients = {resample(c.grad(), axis, taps), {}, {}};
  if (taps.weights) gradients.push_back(weightGradient(c.grad(), c.arg(), taps.indices, axis));
  return gradients;
}

template <class T>
const T* weightsOf(const EvalContext& c, size_t operand) {
  return hasWeights(c, operand) ? c.input(operand).values<T>().data() : nullptr;
}

void evalResample(const EvalContext& c) {
  const Resampler loops(c.input().shape(), axisOf(c, c.input().rank()), c.input(1).shape());
  dispatch<Kinds::floating>(c.input().dataType(), [&]<class T>() {
    loops.collect(c.input().values<T>().data(), c.input(1).values<int32_t>().data(), weightsOf<T>(c, 2),
                  c.output().mutableValues<T>().data());
  });
}

void evalUnresample(const EvalContext& c) {
  const Resampler loops(c.output().shape(), axisOf(c, c.input().rank()), c.input(1).shape());
  dispatch<Kinds::floating>(c.input().dataType(), [&]<class T>() {
    loops.spread(c.input().values<T>().data(), c.input(1).values<int32_t>().data(), weightsOf<T>(c, 3),
                 c.output().mutableValues<T>().data());
  });
}

Variables withWeights(Variables operands, const Taps& taps) {
  if (taps.weights) operands.push_back(taps.weights);
  return operands;
}

}  // namespace

const OpDef kResample{
    .name = "resample",
    .operands = {Role::data, Role::selector, Role::data},
    .optionalOperands = 1,
    .attributes = {{"axis", int64_t{0}}},
    .inferTypes = resampleType,
    .inferShapes = resampleShape,
    .doDiff = resampleGradients,
    .eval = evalResample,
};

const OpDef kUnresample{
    .name = "unresample",
    .operands = {Role::data, Role::selector, Role::shape, Role::data},
    .optionalOperands = 1,
    .attributes = {{"axis", int64_t{0}}},
    .inferTypes = resampleType,
    .inferShapes = unresampleShape,
    .doDiff = unresampleGradients,
    .eval = evalUnresample,
};

SDVariable resample(const SDVariable& x, int64_t axis, const Taps& taps) {
  return applyOp(kResample, withWeights({x, taps.indices}, taps), {{"axis", axis}});
}

SDVariable unresample(const SDVariable& x, int64_t axis, const Taps& taps, const SDVariable& length) {
  return applyOp(kUnresample, withWeights({x, taps.indices, length}, taps), {{"axis", axis}});
}

Taps separated(const Taps& taps) {
  const SDVariable& table = taps.indices;
  const SDVariable sizes = joinSizes({sizesOf(table, 0, -2), 1, sizeAt(table, -2) * sizeAt(table, -1)});
  return {reshape(table, sizes), taps.weights ? reshape(taps.weights, sizes) : SDVariable()};
}

Resampler::Resampler(const Sizes& data, size_t axis, const Sizes& table)
    : batch_(sizeOfAxes(data, 0, table.size() - 2)),
      outer_(sizeOfAxes(data, table.size() - 2, axis)),
      length_(data[axis]),
      inner_(sizeOfAxes(data, axis + 1, data.size())),
      taps_(table[table.size() - 2]),
      count_(table.back()) {}

void Resampler::check(const int32_t* indices) const {
  if (length_ > INT32_MAX) fail("an axis of {} elements is too long to sample", length_);
  for (const int32_t index : std::span(indices, batch_ * taps_ * count_)) {
    if (index < Taps::kNone || index >= length_)
      fail("index {} is out of range for an axis of size {}", index, length_);
  }
}

template <class T>
void Resampler::collect(const T* x, const int32_t* indices, const T* weights, T* result) const {
  check(indices);
  const TapPointer<T> table{indices, weights};
  parallelForRanges(batch_ * outer_ * count_, batch_ * outer_ * count_ * inner_ * taps_, [&](int64_t row, int64_t end) {
    while (row < end) {
      const int64_t line = row / count_;
      const int64_t first = row % count_;
      const TapRange<T> range{table + ((line / outer_ * taps_ * count_) + first), taps_, count_,
                              std::min(end - row, count_ - first)};
      const T* source = x + (line * length_ * inner_);
      const int64_t wholeLines = first > 0 ? 0 : std::min((end - row) / count_, outer_ - (line % outer_));
      const bool takesMany = inner_ == 1 && wholeLines >= kLinesAtOnce;
      if (takesMany) {
        gatherElements<kLinesAtOnce>(source, length_, range, result + row);
      } else if (inner_ == 1) {
        gatherElements<1>(source, length_, range, result + row);
      } else {
        gatherRows(source, range, inner_, result + (row * inner_));
      }
      row += range.results * (takesMany ? kLinesAtOnce : 1);
    }
  });
}

template <class T>
void Resampler::spread(const T* x, const int32_t* indices, const T* weights, T* result) const {
  check(indices);
  const TapPointer<T> table{indices, weights};
  parallelForRanges(batch_ * outer_, batch_ * outer_ * count_ * inner_ * taps_, [&](int64_t begin, int64_t end) {
    for (int64_t line = begin; line < end; ++line) {
      T* target = result + (line * length_ * inner_);
      std::fill_n(target, length_ * inner_, 0);
      scatterRows(x + (line * count_ * inner_), {table + (line / outer_ * taps_ * count_), taps_, count_, count_},
                  inner_, target);
    }
  });
}

template void Resampler::collect(const float*, const int32_t*, const float*, float*) const;
template void Resampler::collect(const double*, const int32_t*, const double*, double*) const;

void registerWeightedGather(OpRegistry& registry) { registry.add({&kResample, &kUnresample}); }

}  // namespace dodiff
