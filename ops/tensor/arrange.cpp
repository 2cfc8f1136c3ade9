#include <algorithm>

#include <dodiff/arrange.h>
#include <dodiff/indexing.h>
#include <dodiff/ordering.h>
#include <dodiff/slicing.h>

#include "graph/support/lists.h"
#include "ops/support/family.h"
#include "ops/support/operands.h"
#include "ops/support/positions.h"
#include "ops/support/require.h"
#include "ops/support/window.h"

namespace dodiff {
namespace {

void expectVector(std::string_view what, const SDVariable& x) { expectShape(what, x, {Dim::unknown()}, "a vector"); }

SDVariable repeatEqually(const SDVariable& x, const SDVariable& count, int64_t axis) {
  const SDVariable before = sizesOf(x, 0, axis);
  const SDVariable after = sizesOf(x, axis + 1);
  const SDVariable copies = broadcastTo(expandDims(x, {axis + 1}), joinSizes({before, sizeAt(x, axis), count, after}));
  return reshape(copies, joinSizes({before, sizeAt(x, axis) * count, after}));
}

SDVariable repeatEach(const SDVariable& x, const SDVariable& counts, int64_t axis) {
  // A copy comes from the slice whose number is that of the runs that have ended before it.
  const SDVariable ends = cumsum(reshape(counts, sizesOf(x, axis, axis + 1)), 0);
  const SDVariable zeros = broadcastTo(scalarLike(ends, 0), joinSizes({sum(counts) + 1}));
  const SDVariable ended = cumsum(scatter(zeros, ends, onesLike(ends), 0, ScatterMode::add), 0);
  return gather(x, stridedSlice(ended, {0}, {-1}, {1}), axis);
}

/// An image [batch, channels, spatial...] cut into blocks.
class Blocking {
 public:
  Blocking(const SDVariable& x, const Sizes& blocks, const Sizes& margins)
      : blocks_(blocks), margins_(forEachSide(margins, blocks.size())) {
    if (blocks.empty() || std::ranges::min(blocks) < 1)
      fail("needs a positive size of the block for each spatial axis");
    if (std::ranges::min(margins_) < 0) fail("the pads or crops cannot be negative");
    withSpatialAxes(x, axes());
  }

  SDVariable toBatch(const SDVariable& x) const {
    const SDVariable padded = withMargins(x, 1);
    const SDVariable counts = sizesOf(padded, 2) / toVariable(blocks_, x);
    std::vector<Operand> cut = {sizesOf(x, 0, 2)};
    for (int64_t i = 0; i < axes(); ++i) cut.insert(cut.end(), {component(counts, i), blocks_[i]});
    return reshape(permute(reshape(padded, joinSizes(cut)), order()),
                   joinSizes({sizeAt(x, 0) * elementCount(blocks_), sizeAt(x, 1), counts}));
  }

  SDVariable toSpace(const SDVariable& x) const {
    const SDVariable blocks = toVariable(blocks_, x);
    const SDVariable batch = sizeAt(x, 0) / elementCount(blocks_);
    Sizes inverse((2 * axes()) + 2);
    for (int64_t place = 0; const int64_t axis : order()) inverse[axis] = place++;
    const SDVariable spread = permute(reshape(x, joinSizes({blocks, batch, sizesOf(x, 1)})), inverse);
    return withMargins(reshape(spread, joinSizes({batch, sizeAt(x, 1), sizesOf(x, 2) * blocks})), -1);
  }

 private:
  int64_t axes() const { return std::ssize(blocks_); }

  /// From [batch, channels, count, block, count, block...] to [blocks..., batch, channels, counts...].
  Sizes order() const {
    Sizes list;
    for (int64_t i = 0; i < axes(); ++i) list.push_back(3 + (2 * i));
    list.insert(list.end(), {0, 1});
    for (int64_t i = 0; i < axes(); ++i) list.push_back(2 + (2 * i));
    return list;
  }

  SDVariable withMargins(const SDVariable& x, int64_t sign) const {
    const Sizes amounts = mapped(margins_, [&](int64_t margin) { return sign * margin; });
    return nn::pad(x, joined(Sizes{0, 0}, partOf(amounts, 0, axes())), joined(Sizes{0, 0}, partOf(amounts, axes())));
  }

  Sizes blocks_;
  Sizes margins_;
};

}  // namespace

SDVariable slice(const SDVariable& x, const IntList& begin, const IntList& sizes) {
  const SDVariable first = asIndices("slice: the starts", toVariable(begin, x));
  const SDVariable given = asIndices("slice: the sizes", toVariable(sizes, x));
  const int64_t axes = lengthOf(first);
  if (lengthOf(given) != axes || (x.hasRank() && axes > x.rank())) {
    fail("slice: {} starts and {} sizes do not fit {}", axes, lengthOf(given), typeOf(x));
  }
  const SDVariable room = sizesOf(x, 0, axes) - first;
  // Unlike `where`, arithmetic keeps what is known of symbolic sizes.
  const SDVariable lengths = given + castTo(given == -1, DType::i64) * (room + 1);
  const SDVariable start = require(first, (first >= 0) & (lengths >= 0) & (lengths <= room),
                                   "slice: the block must lie inside its operand from each start on");
  const SDVariable block = stridedSlice(x, start, start + lengths, Sizes(axes, 1));
  return reshape(block, joinSizes({lengths, sizesOf(x, axes)}));
}

SDVariable repeat(const SDVariable& x, const Operand& counts, int64_t axis) {
  const auto along = static_cast<int64_t>(axis < 0 || x.hasRank() ? normalizeAxis(axis, x.rank()) : axis);
  const SDVariable given = asIndices("repeat: the counts", toVariable(counts, x, DType::i64));
  const SDVariable checked = require(given, given >= 0, "repeat: a count cannot be negative");
  if (given.rank() == 0) return repeatEqually(x, checked, along);
  expectShape("repeat: the counts", given, {x.hasRank() ? x.getShape()[along] : Dim::unknown()},
              "one integer, or one for each slice");
  return repeatEach(x, checked, along);
}

SDVariable sequenceMask(const SDVariable& lengths, const std::optional<Operand>& length, DType dtype) {
  const SDVariable ends = asIndices("sequenceMask: the lengths", lengths);
  const SDVariable steps = iota(length ? integerBeside(ends, *length) : maximum(max(ends), 0));
  return castTo(steps < expandDims(ends, {-1}), dtype);
}

SDVariable sparseToDense(const SDVariable& indices, const IntList& sizes, const SDVariable& values,
                         const Operand& background) {
  const SDVariable target = toVariable(sizes, values);
  expectShape("sparseToDense: the indices", indices, {Dim::unknown(), lengthOf(target)}, "[count, rank]");
  return scatterNd(broadcastTo(scalarLike(values, background), target), indices,
                   broadcastTo(values, sizesOf(indices, 0, 1)));
}

SDVariable invertPermutation(const SDVariable& permutation) {
  expectVector("a permutation", permutation);
  const auto [values, places] = sort(asIndices("a permutation", permutation));
  const SDVariable expected = positionsOf(values);
  const SDVariable order = require(values, values == expected, "a permutation must hold each of 0, 1, ... once");
  return castTo(gather(places, order), permutation.dataType());
}

ListDifference listDiff(const SDVariable& x, const SDVariable& others) {
  expectVector("listDiff: the first operand", x);
  expectVector("listDiff: the second operand", others);
  const SDVariable both = concat({x, others}, 0);
  const SDVariable numbers = reshape(unique(both).inverse, shape(both));
  const Variables parts = splitV(numbers, concat({shape(x), shape(others)}, 0));
  const SDVariable isOther = scatter(zerosLike(numbers), parts[1], onesLike(parts[1]));
  const SDVariable indices = flattened(nonzero(gather(isOther, parts[0]) == 0));
  return {gather(x, indices), indices};
}

Variables meshgrid(const Variables& vectors, GridIndexing indexing) {
  const bool swaps = indexing == GridIndexing::cartesian && vectors.size() > 1;
  const auto partner = [&](size_t i) { return swaps && i < 2 ? 1 - i : i; };
  Variables sizes;
  for (size_t axis = 0; axis < vectors.size(); ++axis) {
    expectVector("meshgrid: each operand", vectors[axis]);
    sizes.push_back(shape(vectors[partner(axis)]));
  }
  Variables grids;
  for (size_t i = 0; i < vectors.size(); ++i) {
    const auto later = static_cast<int64_t>(vectors.size() - 1 - partner(i));
    grids.push_back(broadcastTo(beforeOnes(vectors[i], later), concat(sizes, 0)));
  }
  return grids;
}

SDVariable cnn::spaceToBatch(const SDVariable& x, const Sizes& blocks, const Sizes& pads) {
  return withContext([&] { return fmt::format("spaceToBatch of {} in blocks of {}", typeOf(x), toString(blocks)); },
                     [&] { return Blocking(x, blocks, pads).toBatch(x); });
}

SDVariable cnn::batchToSpace(const SDVariable& x, const Sizes& blocks, const Sizes& crops) {
  return withContext([&] { return fmt::format("batchToSpace of {} in blocks of {}", typeOf(x), toString(blocks)); },
                     [&] { return Blocking(x, blocks, crops).toSpace(x); });
}

}  // namespace dodiff
