// Ops on sparse and ragged tensors. A sparse one is three values: the positions [count, rank], the elements there, and
// its sizes. A ragged one is its elements, and where each row starts among them.

#include <dodiff/arrange.h>
#include <dodiff/indexing.h>
#include <dodiff/matmul.h>
#include <dodiff/ordering.h>
#include <dodiff/segments.h>
#include <dodiff/slicing.h>

#include "ops/formats/tensorflow/translators/families.h"
#include "ops/support/family.h"
#include "ops/support/operands.h"
#include "ops/support/positions.h"
#include "ops/support/require.h"

namespace dodiff::tensorflow {
namespace {

SDVariable positionsIn(N n) { return asNonNegative("the indices", withRank(n[0], 2)); }

/// The positions in a vector may also be a vector or a scalar.
SDVariable densified(N n) {
  const SDVariable positions = n[0].hasRank() && n[0].rank() < 2 ? reshape(positionsIn(n), {-1, 1}) : positionsIn(n);
  const SDVariable sizes = typeOf(n[1]).isConcrete() ? asSizes(n[1]) : reshape(n[1], sizesOf(positions, 1));
  return sparseToDense(positions, sizes, n[2], n[3]);
}

SDVariable addedToDense(N n) {
  const SDVariable token = assertAll(asIndices("the sizes", n[2]) == shape(n[3]), "the two shapes must be equal");
  return guarded(scatterNd(n[3], positionsIn(n), n[1], ScatterMode::add), token);
}

SDVariable timesDense(N n) {
  const int64_t inner = n.flag("adjoint_a") ? 0 : 1;
  const SDVariable sizes = asIndices("the sizes", n[2]);
  const SDVariable dense = requireSize(n.flag("adjoint_b") ? matrixTranspose(n[3]) : n[3], 0,
                                       joinSizes({component(sizes, inner)}), "the inner sizes must be equal");
  const SDVariable terms = gather(dense, component(positionsIn(n), inner)) * expandDims(n[1], {1});
  return unsortedSegmentSum(terms, component(positionsIn(n), 1 - inner), component(sizes, 1 - inner));
}

/// How far apart neighbours along each axis are in row-major order.
SDVariable stridesOf(V sizes) { return cumprod(sizes, 0, {.exclusive = true, .reverse = true}); }

/// A new last axis with the position that each row-major index stands for.
SDVariable unraveled(V indices, V sizes) { return floorMod(expandDims(indices, {-1}) / stridesOf(sizes), sizes); }

SDVariable unraveledByAxis(N n) {
  const SDVariable sizes = asIndices("the sizes", n[1]);
  const SDVariable given = asNonNegative("the indices", n[0]);
  const SDVariable indices = require(given, given < prod(sizes), "an index must be below the number of elements");
  return castTo(transpose(unraveled(indices, sizes)), n[0].dataType());
}

Variables reshapedSparse(N n) {
  const SDVariable count = prod(n[1]);
  const SDVariable asked = where(n[2] == -1, count / maximum(abs(prod(n[2])), 1), n[2]);
  const SDVariable sizes = guarded(
      asked, assertAll((prod(asked) == count) & (asked >= 0), "the new shape must have as many elements as the old"));
  return {unraveled(sum(n[0] * stridesOf(n[1]), {1}), sizes), sizes};
}

/// Each empty row gets one element, at its start. Then come which rows were empty, and where each old element went.
Variables withRowsFilled(N n) {
  const SDVariable rows = component(positionsIn(n), 0);
  const SDVariable isEmpty = unsortedSegmentSum(onesLike(rows), rows, component(n[2], 0)) == 0;
  const SDVariable added = nn::pad(nonzero(isEmpty), {0, 0}, joinSizes({0, sizeAt(n[0], 1) - 1}));
  const SDVariable positions = concat({n[0], added}, 0);
  const SDVariable elements = concat({n[1], broadcastTo(n[3], sizesOf(added, 0, 1))}, 0);
  const SDVariable order = sort(component(positions, 0)).indices;
  return {gather(positions, order), gather(elements, order), isEmpty,
          gather(invertPermutation(order), positionsOf(rows))};
}

/// A row for each start, limit and step, which are scalars or vectors.
Variables raggedRanges(N n) {
  const SDVariable distances = flattened(n[1] - n[0] + zerosLike(n[2]));
  const SDVariable starts = withRank(broadcastTo(n[0], shape(distances)), 1);
  const SDVariable steps =
      withRank(broadcastTo(guarded(n[2], assertAll(n[2] != 0, "a step cannot be 0")), shape(distances)), 1);
  const SDVariable quotients =
      isFloat(steps.dataType()) ? ceil(distances / steps) : (distances + steps - sign(steps)) / steps;
  const SDVariable lengths = maximum(castTo(quotients, DType::i64), 0);
  const SDVariable splits = nn::pad(cumsum(lengths, 0), {1}, {0});
  const SDVariable rows = repeat(positionsOf(lengths), lengths, 0);
  const SDVariable places = castTo(positionsOf(rows) - gather(splits, rows), steps.dataType());
  return {castTo(splits, typeIn(n, "Tsplits", DType::i64)), gather(starts, rows) + (places * gather(steps, rows))};
}

}  // namespace

void addSparse(Translators& table) {
  table.add("SparseToDense", "scatter_nd", densified);
  table.add("SparseTensorDenseAdd", "scatter_nd", addedToDense);
  table.add("SparseTensorDenseMatMul", "", timesDense);
  table.add("SparseReshape", "", reshapedSparse);
  table.add("SparseFillEmptyRows", "", withRowsFilled);
  table.add("UnravelIndex", "", unraveledByAxis);
  table.add("RaggedRange", "", raggedRanges);
}

}  // namespace dodiff::tensorflow
