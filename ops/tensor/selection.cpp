#include <algorithm>
#include <numeric>

#include <dodiff/indexing.h>

#include "graph/tensor/convert.h"
#include "ops/math/ordering.h"
#include "ops/support/known_ops.h"
#include "ops/support/registry.h"

namespace dodiff {
namespace {

void evalNonzero(const EvalContext& c) {
  const Tensor mask = c.input().castTo(DType::boolean);
  const std::span<const bool> flags = mask.values<bool>();
  const Sizes& sizes = mask.shape();
  c.output() = Tensor::uninitialized(DType::i64, {std::ranges::count(flags, true), mask.rank()});
  int64_t* out = c.output().mutableValues<int64_t>().data();
  Sizes position(sizes.size());
  for (const bool flag : flags) {
    if (flag) out = std::ranges::copy(position, out).out;
    for (size_t axis = sizes.size(); axis-- > 0;) {
      if (++position[axis] < sizes[axis]) break;
      position[axis] = 0;
    }
  }
}

/// Sorts the numbers of the slices into `order`, and returns its stretches of equal slices.
template <class T>
std::vector<std::span<const int64_t>> groupSlices(const T* in, const Lines& lines, Sizes& order) {
  const auto before = [&](int64_t a, int64_t b) {
    for (int64_t line = 0; line < lines.count(); ++line) {
      const T* items = in + lines.startOf(line);
      if (sortsBefore(items[a * lines.inner], items[b * lines.inner])) return true;
      if (sortsBefore(items[b * lines.inner], items[a * lines.inner])) return false;
    }
    return false;
  };
  std::iota(order.begin(), order.end(), int64_t{0});
  std::stable_sort(order.begin(), order.end(), before);
  std::vector<std::span<const int64_t>> groups;
  for (auto first = order.begin(); first != order.end(); first += std::ssize(groups.back())) {
    groups.emplace_back(first, std::find_if(first, order.end(), [&](int64_t slice) { return before(*first, slice); }));
  }
  return groups;
}

void evalUnique(const EvalContext& c) {
  const Lines lines(c.input().shape(), c.attr<int64_t>("axis"));
  // This comes first, so that the limit on memory refuses a long axis of empty slices.
  c.output(1) = Tensor::uninitialized(DType::i64, {lines.length});
  Sizes order(lines.length);
  std::vector<std::span<const int64_t>> groups;
  dispatchCompared(c.input(),
                   [&]<class T>(const Tensor& x) { groups = groupSlices(x.values<T>().data(), lines, order); });
  if (!c.attr<bool>("sorted")) std::ranges::sort(groups, {}, [](const auto& group) { return group.front(); });

  Sizes firsts;
  const std::span<int64_t> inverse = c.output(1).mutableValues<int64_t>();
  Sizes counts;
  for (const std::span<const int64_t> group : groups) {
    for (const int64_t slice : group) inverse[slice] = std::ssize(firsts);
    firsts.push_back(group.front());
    counts.push_back(std::ssize(group));
  }
  c.output(0) = toTensor(firsts);
  c.output(2) = toTensor(counts);
}

/// The indices, inverse and counts of `unique`. Its values are a gather.
const OpDef kUniqueIndices{
    .name = "unique_indices",
    .traits = {.zeroGradient = true, .dynamicShape = true},
    .operands = {Role::data},
    .attributes = {{"axis", int64_t{0}}, {"sorted", true}},
    .inferTypes = [](const InferContext&) { return DTypes(3, DType::i64); },
    .inferShapes =
        [](const InferContext& c) {
          const Shape groups = unknownShape(1);
          if (!c.type().shape) return Shapes{groups, unknownShape(1), groups};
          return Shapes{groups, Shape{c.shape()[normalizeAxis(c.attr<int64_t>("axis"), c.rank())]}, groups};
        },
    .eval = evalUnique,
};

void checkMask(std::string_view op, const SDVariable& mask) {
  if (mask.dataType() != DType::boolean) fail("{} needs a bool mask, but {:?} is {}", op, mask.name(), typeOf(mask));
}

}  // namespace

const OpDef kNonzero{
    .name = "nonzero",
    .traits = {.handlesHalves = true, .zeroGradient = true, .dynamicShape = true},
    .operands = {Role::data},
    .inferTypes = [](const InferContext&) { return DTypes{DType::i64}; },
    .inferShapes =
        [](const InferContext& c) {
          return Shapes{Shape{Dim::unknown(), c.type().shape ? Dim(c.rank()) : Dim::unknown()}};
        },
    .eval = evalNonzero,
};

SDVariable nonzero(const SDVariable& x) { return applyOp(kNonzero, {x}); }

SDVariable compress(const SDVariable& x, const SDVariable& keep, int64_t axis) {
  checkMask("compress", keep);
  if (keep.hasRank() && keep.rank() != 1) fail("compress needs a vector, but {:?} is {}", keep.name(), typeOf(keep));
  return gather(x, squeeze(nonzero(keep), {1}), axis);
}

SDVariable booleanMask(const SDVariable& x, const SDVariable& mask) {
  checkMask("booleanMask", mask);
  const SDVariable fitted =
      withContext([&] { return fmt::format("the mask {} does not fit the first axes of {}", typeOf(mask), typeOf(x)); },
                  [&] { return reshape(broadcastTo(mask, sizesOf(x, 0, mask.rank())), shape(mask)); });
  return gatherNd(x, nonzero(fitted));
}

Unique unique(const SDVariable& x, const UniqueOptions& options) {
  const SDVariable slices = options.axis ? x : reshape(x, {-1});
  const int64_t axis = options.axis.value_or(0);
  const Variables found = applyAll(kUniqueIndices, {slices}, {{"axis", axis}, {"sorted", options.sorted}});
  return {gather(slices, found[0], axis), found[0], found[1], found[2]};
}

void registerSelection(OpRegistry& registry) { registry.add({&kNonzero, &kUniqueIndices}); }

}  // namespace dodiff
