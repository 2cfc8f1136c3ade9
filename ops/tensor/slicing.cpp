#include "ops/tensor/slicing.h"

#include <algorithm>
#include <numeric>

#include <dodiff/slicing.h>

#include "graph/tensor/convert.h"
#include "graph/threads/parallel.h"
#include "ops/support/family.h"
#include "ops/support/known_ops.h"
#include "ops/support/registry.h"
#include "ops/support/transform_rules.h"

namespace dodiff {
namespace {

/// The operands of `slice` after the data. `unslice` has them after the data and the whole shape.
struct Bounds {
  Sizes begin;
  Sizes end;
  Sizes strides;
  Sizes axes;
};

/// The bounds in operands `first` and on, as read by `read(operand)`.
template <class Read>
Bounds boundsOf(const NodeContext& c, size_t first, const Read& read) {
  Bounds bounds{read(first), read(first + 1), read(first + 2)};
  bounds.axes = c.inputCount() > first + 3 ? read(first + 3) : axisRange(0, std::ssize(bounds.begin));
  return bounds;
}

template <class List>
void checkBounds(size_t rank, const Sizes& axes, const List& begin, const List& end, const List& strides) {
  if (begin.size() != axes.size() || end.size() != axes.size() || strides.size() != axes.size()) {
    fail("begin {}, end {} and strides {} need one item for each of the axes {}", toString(begin), toString(end),
         toString(strides), toString(axes));
  }
  axisMask(axes, rank);
}

Layout sliced(Layout layout, const Bounds& bounds) {
  checkBounds(layout.rank(), bounds.axes, bounds.begin, bounds.end, bounds.strides);
  for (size_t i = 0; i < bounds.axes.size(); ++i) {
    const size_t axis = normalizeAxis(bounds.axes[i], layout.rank());
    const int64_t size = layout.sizes[axis];
    const int64_t stride = std::clamp(bounds.strides[i], -size - 1, size + 1);
    if (stride == 0) fail("a stride cannot be 0");
    const int64_t lowest = stride > 0 ? 0 : -1;
    const auto clamped = [&](int64_t at) { return std::clamp(at < 0 ? at + size : at, lowest, size + lowest); };
    const int64_t begin = clamped(bounds.begin[i]);
    const int64_t length = (clamped(bounds.end[i]) - begin + stride - (stride > 0 ? 1 : -1)) / stride;
    layout.sizes[axis] = std::max<int64_t>(length, 0);
    if (length > 0) layout.offset += begin * layout.strides[axis];
    layout.strides[axis] *= stride;
  }
  return layout;
}

/// `sliced` for one axis of a graph that is being compiled.
Dim guardedSlicedSize(const Dim& size, const Dim& begin, const Dim& end, int64_t stride) {
  constexpr int64_t kBeyondAnySize = int64_t{1} << 62;
  const int64_t lowest = stride > 0 ? 0 : -1;
  const auto clamped = [&](const Dim& at) {
    if (at.isNumber() && at.number() >= kBeyondAnySize) return size + lowest;
    if (at.isNumber() && at.number() <= -kBeyondAnySize) return Dim(lowest);
    const std::optional<bool> countsFromEnd = isLess(at, 0);
    if (!countsFromEnd) return Dim::unknown();
    return *countsFromEnd ? larger(at + size, lowest) : smaller(at, size + lowest);
  };
  const Dim distance = stride > 0 ? clamped(end) - clamped(begin) : clamped(begin) - clamped(end);
  return (larger(distance, 0) + (std::abs(stride) - 1)) / std::abs(stride);
}

Dim slicedSize(const Dim& size, const Dim& begin, const Dim& end, const Dim& stride) {
  if (const std::optional<Sizes> n = toSizes({size, begin, end, stride})) {
    return sliced(Layout::rowMajor({(*n)[0]}), {{(*n)[1]}, {(*n)[2]}, {(*n)[3]}, {0}}).sizes[0];
  }
  const bool isWhole = begin == 0 && stride == 1 && (end == size || end == INT64_MAX);
  const bool isReversed = begin == -1 && stride == -1 && (end == INT64_MIN || end == -INT64_MAX);
  if (isWhole || isReversed) return size;
  const bool isPlain = stride.isNumber() && stride != 0 && std::in_range<int32_t>(stride.number());
  return isPlain && Guards::current() != nullptr ? guardedSlicedSize(size, begin, end, stride.number())
                                                 : Dim::unknown();
}

Shapes sliceShape(const InferContext& c) {
  Shape result = c.shape();
  // However many axes the bounds are for, the rank stays.
  for (size_t i = 1; i < c.inputCount(); ++i) {
    if (!c.type(i).isConcrete()) return {unknownShape(c.rank())};
  }
  const std::vector<Dim> begin = c.dims(1);
  const std::vector<Dim> end = c.dims(2);
  const std::vector<Dim> strides = c.dims(3);
  const std::optional<Sizes> axes = c.inputCount() > 4 ? c.ints(4) : axisRange(0, std::ssize(begin));
  if (!axes) return {unknownShape(c.rank())};
  checkBounds(c.rank(), *axes, begin, end, strides);
  for (size_t i = 0; i < axes->size(); ++i) {
    Dim& size = result[normalizeAxis((*axes)[i], c.rank())];
    size = slicedSize(size, begin[i], end[i], strides[i]);
  }
  return {result};
}

/// Adds the first layout's elements of `in` to the second's of `out`.
template <class T>
void addElements(const T* in, T* out, std::vector<Layout> layouts) {
  coalesce(layouts);
  parallelForRanges(layouts[0].sizes[0], elementCount(layouts[0].sizes), [&](int64_t begin, int64_t end) {
    std::vector<Layout> part = layouts;
    for (Layout& layout : part) {
      layout.sizes[0] = end - begin;
      layout.offset += begin * layout.strides[0];
    }
    forEachRow(std::move(part), [&](const Row& row) {
      const T* terms = in + row.starts[0];
      T* sums = out + row.starts[1];
      const int64_t step = row.steps[1];
      const int64_t length = row.length;
      if (step == 1) {
#pragma omp simd
        for (int64_t i = 0; i < length; ++i) sums[i] = static_cast<T>(sums[i] + terms[i]);
      } else {
        for (int64_t i = 0; i < length; ++i) sums[i * step] = static_cast<T>(sums[i * step] + terms[i]);
      }
    });
  });
}

void evalAddToSlice(const EvalContext& c) {
  const Tensor& part = c.input(1);
  const Layout place =
      sliced(Layout::rowMajor(c.output().shape()), boundsOf(c, 2, [&](size_t i) { return c.ints(i); }));
  if (place.sizes != part.shape()) fail("{} does not fill a slice of {}", Type::of(part), toString(Sizes(place.sizes)));
  const std::span<std::byte> out = c.output().mutableBytes();
  if (out.data() != c.input().bytes().data()) std::ranges::copy(c.input().bytes(), out.begin());
  dispatch<Kinds::any>(part.dataType(), [&]<class T>() {
    addElements(part.values<T>().data(), c.output().mutableValues<T>().data(), {Layout::rowMajor(place.sizes), place});
  });
}

Variables addToZeros(const BuildContext& c) {
  Variables operands = c.args();
  operands[0] = broadcastTo(scalarLike(c.arg(), 0), c.arg(1));
  operands[1] = c.arg();
  return {applyOp(kAddToSlice, operands)};
}

/// For a slice whose bounds are in operands `first` and on. Before them, `unslice` has the whole shape.
BatchRule batchSlice(size_t first) {
  return [first](const BatchContext& c) {
    Variables operands = c.args();
    if (first > 1) operands[1] = batchShape(c, operands[1]);
    if (operands.size() > first + 3) {
      operands.back() = batchAxes(operands.back());
    } else if (const Type& begin = typeOf(c.arg(first)); begin.isConcrete()) {
      operands.push_back(toVariable(axisRange(1, 1 + elementCount(begin.sizes())), c.arg()));
    } else {
      return Variables{};
    }
    return rebuilt(c, operands);
  };
}

Shapes concatShape(const InferContext& c) {
  Shape result = c.shape();
  const size_t joined = normalizeAxis(c.attr<int64_t>("axis"), c.rank());
  for (size_t i = 1; i < c.inputCount(); ++i) {
    if (c.rank(i) != c.rank()) fail("cannot join {} and {}: their ranks differ", c.type(), c.type(i));
    for (size_t axis = 0; axis < c.rank(); ++axis) {
      const std::optional<Dim> size =
          axis == joined ? result[axis] + c.shape(i)[axis] : unify(result[axis], c.shape(i)[axis]);
      if (!size)
        fail("cannot join {} and {} along axis {}: they differ along axis {}", c.type(), c.type(i), joined, axis);
      result[axis] = *size;
    }
  }
  return {result};
}

Variables concatGradients(const GradContext& c) {
  const auto axis = c.attr<int64_t>("axis");
  Variables gradients;
  SDVariable begin = toVariable({0}, c.grad());
  for (const SDVariable& part : c.args()) {
    const SDVariable end = begin + sizeAt(part, axis);
    gradients.push_back(stridedSlice(c.grad(), begin, end, {1}, {axis}));
    begin = end;
  }
  return gradients;
}

void evalConcat(const EvalContext& c) {
  Layout place = Layout::rowMajor(c.output().shape());
  const size_t axis = normalizeAxis(c.attr<int64_t>("axis"), place.rank());
  for (const Tensor& part : c.inputs()) {
    place.sizes = part.shape();
    copyElements(part.dataType(), part.bytes().data(), Layout::rowMajor(part.shape()), c.output().mutableBytes().data(),
                 place);
    place.offset += place.sizes[axis] * place.strides[axis];
  }
}

// More parts can only be a mistake.
constexpr int64_t kMaxParts = 1 << 16;

DTypes splitTypes(const InferContext& c) {
  const auto count = c.attr<int64_t>("count");
  if (count < 1 || count > kMaxParts) fail("the number of parts must be from 1 to {}, but is {}", kMaxParts, count);
  DTypes types(count, checkOperands(c, Kinds::any));
  return types;
}

std::vector<Dim> equalParts(const Dim& whole, int64_t count) {
  std::vector<Dim> sizes(count, (whole + count - 1) / count);
  sizes.back() = whole - (sizes.front() * (count - 1));
  return sizes;
}

Shapes splitShapes(const InferContext& c) {
  const size_t axis = normalizeAxis(c.attr<int64_t>("axis"), c.rank());
  const auto count = c.attr<int64_t>("count");
  const Dim& whole = c.shape()[axis];
  const std::vector<Dim> sizes = c.inputCount() == 1      ? equalParts(whole, count)
                                 : c.type(1).isConcrete() ? c.dims(1)
                                                          : unknownShape(count);
  const bool hasNegative = std::ranges::any_of(sizes, [](const Dim& d) { return d.isNumber() && d.number() < 0; });
  if (std::ssize(sizes) != count || hasNegative || !unify(std::accumulate(sizes.begin(), sizes.end(), Dim(0)), whole)) {
    fail("cannot split axis {} of {} into {} parts of the sizes {}", axis, c.type(), count, toString(sizes));
  }
  Shapes results;
  for (const Dim& size : sizes) {
    Shape part = c.shape();
    part[axis] = size;
    results.emplace_back(part);
  }
  return results;
}

Variables splitGradient(const GradContext& c) {
  Variables parts;
  for (int64_t i = 0; i < c.attr<int64_t>("count"); ++i) parts.push_back(c.grad(i) ? c.grad(i) : zerosLike(c.out(i)));
  return {concat(parts, c.attr<int64_t>("axis"))};
}

void evalSplit(const EvalContext& c) {
  Layout place = Layout::rowMajor(c.input().shape());
  const size_t axis = normalizeAxis(c.attr<int64_t>("axis"), place.rank());
  for (Tensor& part : c.outputs()) {
    place.sizes = part.shape();
    copyElements(part.dataType(), c.input().bytes().data(), place, part.mutableBytes().data(),
                 Layout::rowMajor(part.shape()));
    place.offset += place.sizes[axis] * place.strides[axis];
  }
}

Variables splitIntoSlices(const BuildContext& c) {
  const auto axis = c.attr<int64_t>("axis");
  const Shape whole = c.arg().getShape();
  const Shape sizes = c.inputCount() == 1
                          ? equalParts(whole[normalizeAxis(axis, whole.size())], c.attr<int64_t>("count"))
                          : knownDims(c.arg(1));
  Variables parts;
  Dim begin = 0;
  for (const Dim& size : sizes) {
    parts.push_back(stridedSlice(c.arg(), {begin}, {begin + size}, {1}, {axis}));
    begin = begin + size;
  }
  return parts;
}

}  // namespace

const OpDef kSlice{
    .name = "slice",
    .traits = {.movesData = true, .guardsSizes = true},
    .operands = {Role::data, Role::shape, Role::shape, Role::shape, Role::shape},
    .optionalOperands = 1,
    .inferTypes = sameType(Kinds::any),
    .inferShapes = sliceShape,
    .doDiff =
        [](const GradContext& c) {
          Variables operands = c.args();
          operands[0] = shape(c.arg());
          operands.insert(operands.begin(), c.grad());
          return Variables{applyOp(kUnslice, operands)};
        },
    .batch = batchSlice(1),
    .view =
        [](const InferContext& c, const Layout& layout, const Sizes&) {
          return sliced(layout, boundsOf(c, 1, [&](size_t i) { return c.ints(i).value_or(Sizes{}); }));
        },
};

const OpDef kUnslice{
    .name = "unslice",
    .traits = {.handlesHalves = true, .guardsSizes = true},
    .operands = {Role::data, Role::shape, Role::shape, Role::shape, Role::shape, Role::shape},
    .optionalOperands = 1,
    .inferTypes = sameType(Kinds::any),
    .inferShapes = [](const InferContext& c) { return Shapes{c.dims(1)}; },
    .doDiff =
        [](const GradContext& c) {
          Variables operands(c.args().begin() + 1, c.args().end());
          operands[0] = c.grad();
          return Variables{applyOp(kSlice, operands)};
        },
    .forward = linearForward,
    .batch = batchSlice(2),
    .decompose = addToZeros,
};

/// Plans turn it into slices, which are free. Until then it is one node, so that its gradient is one `concat`.
const OpDef kSplit{
    .name = "split",
    .traits = {.movesData = true, .guardsSizes = true},
    .operands = {Role::data, Role::shape},
    .optionalOperands = 1,
    .attributes = {{"axis", int64_t{0}}, {"count", int64_t{1}}},
    .inferTypes = splitTypes,
    .inferShapes = splitShapes,
    .doDiff = splitGradient,
    .batch = batchAlongAxis,
    .eval = evalSplit,
    .decompose = splitIntoSlices,
};

const OpDef kAddToSlice{
    .name = "add_to_slice",
    .traits = {.guardsSizes = true},
    .operands = {Role::data, Role::data, Role::shape, Role::shape, Role::shape, Role::shape},
    .optionalOperands = 1,
    .inferTypes = sameType(Kinds::any),
    .inferShapes = sameShape,
    .eval = evalAddToSlice,
};

const OpDef kConcat{
    .name = "concat",
    .traits = {.movesData = true, .guardsSizes = true, .variadic = true},
    .operands = {Role::data},
    .attributes = {{"axis", int64_t{0}}},
    .inferTypes = sameType(Kinds::any),
    .inferShapes = concatShape,
    .doDiff = concatGradients,
    .batch = batchAlongAxis,
    .eval = evalConcat,
};

SDVariable stridedSlice(const SDVariable& x, const IntList& begin, const IntList& end, const IntList& strides,
                        const Axes& axes) {
  Variables operands = {x, toVariable(begin, x), toVariable(end, x), toVariable(strides, x)};
  if (!axes.isAll()) operands.push_back(toVariable(axes, x));
  return applyOp(kSlice, operands);
}

SDVariable concat(const std::vector<SDVariable>& parts, int64_t axis) {
  return applyOp(kConcat, parts, {{"axis", axis}});
}

Variables split(const SDVariable& x, int64_t count, int64_t axis) {
  return applyAll(kSplit, {x}, {{"axis", axis}, {"count", count}});
}

Variables splitV(const SDVariable& x, const IntList& sizes, int64_t axis) {
  const SDVariable list = toVariable(sizes, x);
  if (!typeOf(list).isConcrete()) fail("splitV must know the number of parts, but the sizes are {}", typeOf(list));
  return applyAll(kSplit, {x, list}, {{"axis", axis}, {"count", elementCount(typeOf(list).sizes())}});
}

void registerSlicing(OpRegistry& registry) { registry.add({&kSlice, &kUnslice, &kConcat, &kSplit}); }

}  // namespace dodiff
