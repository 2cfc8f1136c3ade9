// Ops that make, rearrange and pick elements.

#include <dodiff/arrange.h>
#include <dodiff/generators.h>
#include <dodiff/indexing.h>
#include <dodiff/random.h>

#include "graph/support/lists.h"
#include "graph/tensor/limits.h"
#include "ops/control_flow/ops.h"
#include "ops/formats/common/idioms.h"
#include "ops/formats/tensorflow/translators.h"
#include "ops/support/family.h"
#include "ops/support/operands.h"
#include "ops/support/require.h"

namespace dodiff::tensorflow {
namespace {

using namespace idioms;
using V = const SDVariable&;

SDVariable narrowed(N n, V sizes) { return castTo(sizes, typeIn(n, "out_type", DType::i32)); }

SDVariable squeezed(N n) {
  const Sizes axes = n.integers("squeeze_dims");
  return squeeze(n[0], axes.empty() ? Axes::all() : Axes(axes));
}

int64_t countOfParts(N n, std::string_view name) {
  const auto count = n.attr<int64_t>(name);
  checkLimit(&Limits::expandedNodes, std::max<int64_t>(count, 0), "it would expand to");
  return count;
}

/// Throws when the sizes are known, unless the parts are equal.
Variables equalParts(V x, int64_t count, int64_t axis) {
  if (count < 1) fail("it cannot cut {} parts", count);
  return splitV(x, broadcastTo(sizeAt(x, axis) / count, {count}), axis);
}

Variables unpacked(N n) {
  const int64_t axis = n.integer("axis", 0);
  return mapped(splitV(n[0], Sizes(std::max<int64_t>(countOfParts(n, "num"), 0), 1), axis),
                [&](V part) { return squeeze(part, {axis}); });
}

SDVariable sliceWithMasks(N n) {
  const auto mask = [&](std::string_view name) { return n.integer(name, 0); };
  return maskedSlice(
      n[0], asSizes(n[1]), asSizes(n[2]), fixedIntegers(n[3]),
      {mask("begin_mask"), mask("end_mask"), mask("ellipsis_mask"), mask("new_axis_mask"), mask("shrink_axis_mask")});
}

SDVariable gathered(N n) {
  const int64_t axis = n.hasInput(2) ? fixedInteger(n[2]) : 0;
  const int64_t given = n.integer("batch_dims", 0);
  const int64_t batchDims = given < 0 ? given + n[1].rank() : given;
  const SDVariable indices = asNonNegative("the indices", n[1]);
  if (batchDims == 0) return gather(n[0], indices, axis);
  if (std::cmp_not_equal(normalizeAxis(axis, n[0].getShape().size()), batchDims)) {
    fail("with batch_dims, only the axis that follows them is supported");
  }
  return gatherNd(n[0], expandDims(indices, {-1}), batchDims);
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

SDVariable paddingsOf(N n) { return asNonNegative("the paddings", n[1]); }

SDVariable mirrored(N n) {
  const bool repeatsEdge = n.choice<bool>("mode", {{"REFLECT", false}, {"SYMMETRIC", true}});
  return repeatsEdge ? padSymmetrically(n[0], n[1]) : padByPairs(n[0], paddingsOf(n), {.mode = PadMode::reflect});
}

SDVariable oneHots(N n) { return where(oneHot(n[0], n[1], n.integer("axis", -1), DType::boolean), n[2], n[3]); }

void addShapes(Translators& table) {
  for (const char* name : {"Identity", "Snapshot", "PlaceholderWithDefault"}) {
    table.add(name, "identity", identity);
  }
  table.add("IdentityN", "identity", [](N n) { return n.inputs(); });
  for (const char* name : {"StopGradient", "PreventGradient"}) {
    table.add(name, "stop_gradient", [](N n) { return applyOp(kStopGradient, {n[0]}); });
  }
  table.add("Shape", "shape", [](N n) { return narrowed(n, shape(n[0])); });
  table.add("ShapeN", "shape", [](N n) { return mapped(n.inputs(), [&](V x) { return narrowed(n, shape(x)); }); });
  table.add("Size", "size", [](N n) { return narrowed(n, size(n[0])); });
  table.add("Rank", "shape", [](N n) { return narrowed(n, size(shape(n[0]))); });
  table.add("Reshape", "reshape", [](N n) { return reshape(n[0], reshape(asSizes(n[1]), {-1})); });
  table.add("ExpandDims", "expand_dims", [](N n) { return expandDims(n[0], reshape(n[1], {1})); });
  table.add("Squeeze", "squeeze", squeezed);
  table.add("Transpose", "permute", [](N n) { return permute(n[0], fixedIntegers(n[1])); });
  table.add("BroadcastTo", "broadcast", [](N n) { return broadcastTo(n[0], asSizes(n[1])); });
  table.add("Tile", "", [](N n) { return tile(n[0], asSizes(n[1])); });
}

void addSlices(Translators& table) {
  table.add("Pack", "concat", [](N n) { return stack(n.inputs(), n.integer("axis", 0)); });
  table.add("Concat", "concat", [](N n) { return concat(partOf(n.inputs(), 1), fixedInteger(n[0])); });
  table.add("ConcatV2", "concat", concatWithAxisLast);
  table.add("Unpack", "split", unpacked);
  table.add("Split", "split", [](N n) { return equalParts(n[1], countOfParts(n, "num_split"), fixedInteger(n[0])); });
  table.add("SplitV", "split", [](N n) {
    return splitWithRest(n[0], reshape(asSizes(n[1]), {countOfParts(n, "num_split")}), fixedInteger(n[2]));
  });
  table.add("Slice", "slice", [](N n) { return slice(n[0], asSizes(n[1]), asSizes(n[2])); });
  table.add("StridedSlice", "slice", sliceWithMasks);
  table.add("ReverseV2", "slice", [](N n) { return reverse(n[0], n[1]); });
  table.add("ReverseSequence", "", [](N n) {
    return reverseSequence(n[0], asNonNegative("the lengths", n[1]), n.attr<int64_t>("seq_dim"),
                           n.integer("batch_dim", 0));
  });
  table.add("Pad", "pad", [](N n) { return padByPairs(n[0], paddingsOf(n), {}); });
  table.add("PadV2", "pad", [](N n) { return padByPairs(n[0], paddingsOf(n), {.value = n[2]}); });
  table.add("MirrorPad", "", mirrored);
}

}  // namespace

void addTensors(Translators& table) {
  addShapes(table);
  addSlices(table);
  table.add("Gather", "gather", gathered);
  table.add("GatherV2", "gather", gathered);
  table.add("GatherNd", "gather_nd", gatheredSlices);
  table.add("ScatterNd", "scatter_nd", [](N n) {
    return scattered(n, broadcastTo(scalarLike(n[1], 0), asSizes(n[2])), n[0], n[1], ScatterMode::add);
  });
  table.add("TensorScatterUpdate", "scatter_nd", scattering(ScatterMode::replace));
  table.add("TensorScatterAdd", "scatter_nd", scattering(ScatterMode::add));
  table.add("Where", "nonzero", nonzero);

  table.add("Const", "", [](N n) { return n.constant(n.attr<Tensor>("value")); });
  table.add("Fill", "broadcast", [](N n) { return broadcastTo(n[1], asSizes(n[0])); });
  table.add("ZerosLike", "broadcast", zerosLike);
  table.add("OnesLike", "broadcast", onesLike);
  table.add("Range", "", [](N n) { return range(n[0], n[1], n[2]); });
  table.add("OneHot", "", oneHots);
  table.add("RandomUniform", "random_uniform",
            [](N n) { return random::uniform(asSizes(n[0]), 0, 1, typeIn(n, "dtype", DType::f32)); });
  table.add("RandomStandardNormal", "",
            [](N n) { return random::normal(asSizes(n[0]), 0, 1, typeIn(n, "dtype", DType::f32)); });
}

}  // namespace dodiff::tensorflow
