// The builders of <dodiff/slicing.h> that need no op of their own.

#include <dodiff/indexing.h>
#include <dodiff/slicing.h>

#include "ops/support/family.h"
#include "ops/support/positions.h"

namespace dodiff {
namespace {

/// The sizes of an image, each as a vector of one element, and those of its blocks.
struct Blocks {
  Blocks(const SDVariable& x, int64_t block)
      : n(sizesOf(x, 0, 1)), c(sizesOf(x, 1, 2)), h(sizesOf(x, 2, 3)), w(sizesOf(x, 3)), side(toVariable({block}, x)) {
    if (x.hasRank() && x.rank() != 4) fail("it needs the axes [n,c,h,w]");
    if (block < 1) fail("a block must have a size of at least 1");
  }

  SDVariable n;
  SDVariable c;
  SDVariable h;
  SDVariable w;
  SDVariable side;
};

SDVariable reshaped(const SDVariable& x, const Variables& sizes) { return reshape(x, concat(sizes, 0)); }

}  // namespace

SDVariable dynamicSlice(const SDVariable& x, const SDVariable& start, const Operand& length, int64_t axis) {
  const SDVariable given = integerBeside(x, start);
  const SDVariable size = sizeAt(x, axis);
  // A start before the axis stays as it is, for the gather to refuse.
  const SDVariable first = where((given < 0) & (given >= -size), given + size, given);
  return gather(x, first + iota(integerBeside(x, length)), axis);
}

SDVariable reverse(const SDVariable& x, const Axes& axes) {
  const SDVariable count = shape(axes.isAll() ? shape(x) : reshape(toVariable(axes, x), {-1}));
  const auto each = [&](int64_t number) { return broadcastTo(scalarLike(count, number), count); };
  return stridedSlice(x, each(-1), each(INT64_MIN), each(-1), axes);
}

SDVariable reverseSequence(const SDVariable& x, const SDVariable& lengths, int64_t timeAxis, int64_t batchAxis) {
  const auto place = [&] { return fmt::format("reverseSequence of {} by {}", typeOf(x), typeOf(lengths)); };
  return withContext(place, [&] {
    if (!isInteger(lengths.dataType())) fail("the lengths must be integers");
    if (x.hasRank()) axisMask(Sizes{timeAxis, batchAxis}, x.getShape().size());
    const SDVariable perSequence = reshape(castTo(lengths, DType::i64), expandDims(sizeAt(x, batchAxis), {0}));
    const SDVariable ends = linedAlong(perSequence, x, batchAxis);
    const SDVariable steps = positionsAlong(x, timeAxis);
    return gatherElements(x, broadcastTo(where(steps < ends, ends - 1 - steps, steps), shape(x)), timeAxis);
  });
}

SDVariable stack(const Variables& parts, int64_t axis) {
  Variables slices;
  for (const SDVariable& part : parts) slices.push_back(expandDims(part, {axis}));
  return concat(slices, axis);
}

Variables unstack(const SDVariable& x, int64_t axis) {
  const Tensor* count = knownValue(sizeAt(x, axis));
  if (count == nullptr) fail("unstack must know the size of axis {}, but {:?} is {}", axis, x.name(), typeOf(x));
  const auto length = count->item<int64_t>();
  Variables parts = length == 0 ? Variables{} : split(x, length, axis);
  for (SDVariable& part : parts) part = squeeze(part, {axis});
  return parts;
}

SDVariable cnn::depthToSpace(const SDVariable& x, int64_t block, BlockOrder order) {
  return withContext([&] { return fmt::format("depthToSpace of {} in blocks of {}", typeOf(x), block); },
                     [&] {
                       const auto [n, c, h, w, side] = Blocks(x, block);
                       const SDVariable depth = c / side / side;
                       const SDVariable spread =
                           order == BlockOrder::blocksFirst
                               ? permute(reshaped(x, {n, side, side, depth, h, w}), {0, 3, 4, 1, 5, 2})
                               : permute(reshaped(x, {n, depth, side, side, h, w}), {0, 1, 4, 2, 5, 3});
                       return reshaped(spread, {n, depth, h * side, w * side});
                     });
}

SDVariable cnn::spaceToDepth(const SDVariable& x, int64_t block, BlockOrder order) {
  return withContext([&] { return fmt::format("spaceToDepth of {} in blocks of {}", typeOf(x), block); },
                     [&] {
                       const auto [n, c, h, w, side] = Blocks(x, block);
                       const Sizes axes =
                           order == BlockOrder::blocksFirst ? Sizes{0, 3, 5, 1, 2, 4} : Sizes{0, 1, 3, 5, 2, 4};
                       const SDVariable stacked = permute(reshaped(x, {n, c, h / side, side, w / side, side}), axes);
                       return reshaped(stacked, {n, c * side * side, h / side, w / side});
                     });
}

}  // namespace dodiff
