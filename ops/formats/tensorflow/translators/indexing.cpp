// Ops that read and write elements by their indices.

#include <algorithm>

#include <dodiff/generators.h>
#include <dodiff/indexing.h>

#include "ops/formats/common/idioms.h"
#include "ops/formats/tensorflow/translators/families.h"
#include "ops/support/family.h"
#include "ops/support/operands.h"
#include "ops/support/positions.h"
#include "ops/support/require.h"

namespace dodiff::tensorflow {
namespace {

/// x with the axes from `middle` up to `end` moved before those from `begin` on.
SDVariable withAxesRotated(V x, int64_t begin, int64_t middle, int64_t end) {
  if (begin == middle || middle == end) return x;
  Sizes axes = axisRange(0, x.rank());
  std::rotate(axes.begin() + begin, axes.begin() + middle, axes.begin() + end);
  return permute(x, axes);
}

SDVariable gathered(N n) {
  const int64_t axis = n.hasInput(2) ? idioms::fixedInteger(n[2]) : 0;
  const int64_t given = n.integer("batch_dims", 0);
  const int64_t batchDims = given < 0 ? given + n[1].rank() : given;
  const SDVariable indices = asNonNegative("the indices", n[1]);
  if (batchDims == 0) return gather(n[0], indices, axis);
  const auto along = static_cast<int64_t>(normalizeAxis(axis, n[0].getShape().size()));
  if (batchDims < 0 || batchDims > along) fail("batch_dims is {}, but the axis is {}", given, axis);
  // The axis comes right after the batch for the gather, and the axes that it passed return afterwards.
  const SDVariable slices =
      gatherNd(withAxesRotated(n[0], batchDims, along, along + 1), expandDims(indices, {-1}), batchDims);
  if (along == batchDims) return slices;
  return withAxesRotated(slices, batchDims, indices.rank(), indices.rank() + along - batchDims);
}

bool ignoresBadIndices(N n) {
  return n.choice<bool>("bad_indices_policy", {{"", false}, {"DEFAULT", false}, {"ERROR", false}, {"IGNORE", true}});
}

/// For each vector along the last axis of `indices`, whether it points into x.
SDVariable pointsInto(V x, V indices) {
  const SDVariable places = asIndices("the indices", indices);
  const SDVariable sizes = gather(shape(x), range(sizeAt(places, -1)));
  return all((places >= 0) & (places < sizes), {-1});
}

SDVariable gatheredSlices(N n) {
  if (!ignoresBadIndices(n)) return gatherNd(n[0], asNonNegative("the indices", n[1]));
  const SDVariable isGood = pointsInto(n[0], n[1]);
  const SDVariable slices = gatherNd(n[0], where(expandDims(isGood, {-1}), n[1], 0));
  return where(beforeOnes(isGood, slices.rank() - isGood.rank()), slices, 0);
}

SDVariable scattered(N n, V x, V indices, V updates, ScatterMode mode) {
  if (!ignoresBadIndices(n)) return scatterNd(x, asNonNegative("the indices", indices), updates, mode);
  const SDVariable isGood = pointsInto(x, indices);
  return scatterNd(x, booleanMask(indices, isGood), booleanMask(updates, isGood), mode);
}

Translator scattering(ScatterMode mode) {
  return [mode](N n) { return scattered(n, n[0], n[1], n[2], mode); };
}

SDVariable withSliceReplaced(N n) {
  const SDVariable places = sliceWithMasks(n, positionsOf(n[0]));
  return reshape(scatter(flattened(n[0]), places, broadcastTo(n[4], shape(places))), shape(n[0]));
}

}  // namespace

void addIndexing(Translators& table) {
  table.add("Gather", "gather", gathered);
  table.add("GatherV2", "gather", gathered);
  table.add("GatherNd", "gather_nd", gatheredSlices);
  table.add("ScatterNd", "scatter_nd", [](N n) {
    return scattered(n, broadcastTo(scalarLike(n[1], 0), asSizes(n[2])), n[0], n[1], ScatterMode::add);
  });
  table.add("TensorScatterUpdate", "scatter_nd", scattering(ScatterMode::replace));
  for (const char* name : {"TensorScatterAdd", "ScatterNdNonAliasingAdd"}) {
    table.add(name, "scatter_nd", scattering(ScatterMode::add));
  }
  table.add("TensorScatterSub", "scatter_nd", [](N n) { return scattered(n, n[0], n[1], -n[2], ScatterMode::add); });
  table.add("TensorScatterMax", "scatter_nd", scattering(ScatterMode::max));
  table.add("TensorScatterMin", "scatter_nd", scattering(ScatterMode::min));
  table.add("TensorStridedSliceUpdate", "scatter", withSliceReplaced);
  table.add("Where", "nonzero", nonzero);
}

}  // namespace dodiff::tensorflow
