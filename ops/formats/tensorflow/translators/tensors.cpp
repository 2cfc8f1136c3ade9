// Ops that make and rearrange tensors.

#include <algorithm>

#include <dodiff/arrange.h>
#include <dodiff/generators.h>
#include <dodiff/indexing.h>

#include "graph/support/lists.h"
#include "graph/tensor/convert.h"
#include "ops/formats/common/idioms.h"
#include "ops/formats/tensorflow/translators/families.h"
#include "ops/support/family.h"
#include "ops/support/operands.h"
#include "ops/support/positions.h"
#include "ops/support/require.h"

namespace dodiff::tensorflow {
namespace {

using namespace idioms;

/// Beside a size of 0, a -1 stands for what is left if all zeros are passed over.
SDVariable reshaped(N n) {
  const SDVariable sizes = reshape(asSizes(n[1]), {-1});
  const Tensor* known = knownValue(sizes);
  const Sizes items = known == nullptr ? Sizes{} : toVector<int64_t>(*known);
  if (std::ranges::count(items, 0) == 0 || std::ranges::count(items, -1) != 1) return reshape(n[0], sizes);
  const SDVariable given = castTo(sizes, DType::i64);
  return reshape(n[0], where(given == -1, prod(maximum(shape(n[0]), 1)) / prod(maximum(given, 1)), given));
}

SDVariable squeezed(N n) {
  const Sizes axes = n.integers("squeeze_dims");
  return squeeze(n[0], axes.empty() ? Axes::all() : Axes(axes));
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

/// Each pair of a shift and an axis rotates that axis.
SDVariable rolled(N n) {
  const Sizes axes = fixedIntegers(n[2]);
  const SDVariable shifts = reshape(asIndices("the shifts", n[1]), {lengthOf(flattened(n[2]))});
  SDVariable x = n[0];
  for (int64_t i = 0; const int64_t axis : axes) {
    const SDVariable length = sizeAt(x, axis);
    x = gather(x, floorMod(iota(length) - component(shifts, i++), maximum(length, 1)), axis);
  }
  return x;
}

/// The positions at which a vector of bools holds.
Sizes axesWhere(V flags) {
  const Sizes isSet = fixedIntegers(castTo(flags, DType::i64));
  Sizes axes = axisRange(0, std::ssize(isSet));
  std::erase_if(axes, [&](int64_t axis) { return isSet[axis] == 0; });
  return axes;
}

/// The shape that two shapes broadcast to.
SDVariable broadcastSizes(N n) {
  const SDVariable rank = maximum(size(n[0]), size(n[1]));
  const auto aligned = [&](V sizes) { return nn::pad(sizes, joinSizes({rank - size(sizes)}), {0}, {.value = 1}); };
  const SDVariable a = aligned(n[0]);
  const SDVariable b = aligned(n[1]);
  return guarded(where(a == 1, b, a), assertAll((a == b) | (a == 1) | (b == 1), "the shapes do not broadcast"));
}

/// Zeros, also where TensorFlow leaves the elements open.
SDVariable emptyTensor(N n) {
  n.ignore("init");
  return fill(asSizes(n[0]), typeIn(n, "dtype", DType::f32), 0);
}

SDVariable paddingsOf(N n) { return asNonNegative("the paddings", n[1]); }

SDVariable oneHots(N n) { return where(oneHot(n[0], n[1], n.integer("axis", -1), DType::boolean), n[2], n[3]); }

void addShapes(Translators& table) {
  for (const char* name : {"Identity", "Snapshot", "DeepCopy", "GuaranteeConst", "PlaceholderWithDefault"}) {
    table.add(name, "identity", identity);
  }
  table.add("IdentityN", "identity", [](N n) { return n.inputs(); });
  table.add("Print", "identity", [](N n) {
    n.ignore("first_n");
    return identity(n[0]);
  });
  for (const char* name : {"StopGradient", "PreventGradient"}) {
    table.add(name, "stop_gradient", withoutGradient);
  }
  table.add("Shape", "shape", [](N n) { return narrowed(n, "out_type", shape(n[0])); });
  table.add("ShapeN", "shape",
            [](N n) { return mapped(n.inputs(), [&](V x) { return narrowed(n, "out_type", shape(x)); }); });
  table.add("Size", "size", [](N n) { return narrowed(n, "out_type", size(n[0])); });
  table.add("Rank", "shape", [](N n) { return narrowed(n, "out_type", size(shape(n[0]))); });
  table.add("Reshape", "reshape", reshaped);
  table.add("ExpandDims", "expand_dims", [](N n) { return expandDims(n[0], reshape(n[1], {1})); });
  table.add("Squeeze", "squeeze", squeezed);
  for (const char* name : {"Transpose", "ConjugateTranspose"}) {
    table.add(name, "permute", [](N n) { return permute(n[0], fixedIntegers(n[1])); });
  }
  table.add("BroadcastTo", "broadcast", [](N n) { return broadcastTo(n[0], asSizes(n[1])); });
  table.add("BroadcastArgs", "", broadcastSizes);
  table.add("Tile", "", [](N n) { return tile(n[0], asSizes(n[1])); });
}

void addSlices(Translators& table) {
  table.add("Pack", "concat", [](N n) { return stack(n.inputs(), n.integer("axis", 0)); });
  table.add("Concat", "concat", [](N n) { return concat(partOf(n.inputs(), 1), fixedInteger(n[0])); });
  table.add("ConcatV2", "concat", concatWithAxisLast);
  table.add("ParallelConcat", "concat", [](N n) { return concat(n.inputs(), 0); });
  table.add("Unpack", "split", unpacked);
  table.add("Split", "split", [](N n) { return equalParts(n[1], countOfParts(n, "num_split"), fixedInteger(n[0])); });
  table.add("SplitV", "split", [](N n) {
    return splitWithRest(n[0], reshape(asSizes(n[1]), {countOfParts(n, "num_split")}), fixedInteger(n[2]));
  });
  table.add("Slice", "slice", [](N n) { return slice(n[0], asSizes(n[1]), asSizes(n[2])); });
  table.add("StridedSlice", "slice", [](N n) { return sliceWithMasks(n, n[0]); });
  table.add("ReverseV2", "slice", [](N n) { return reverse(n[0], n[1]); });
  table.add("Reverse", "slice", [](N n) { return reverse(n[0], axesWhere(n[1])); });
  table.add("Roll", "gather", rolled);
  table.add("ReverseSequence", "", [](N n) {
    return reverseSequence(n[0], asNonNegative("the lengths", n[1]), n.attr<int64_t>("seq_dim"),
                           n.integer("batch_dim", 0));
  });
  table.add("Pad", "pad", [](N n) { return padByPairs(n[0], paddingsOf(n), {}); });
  table.add("PadV2", "pad", [](N n) { return padByPairs(n[0], paddingsOf(n), {.value = n[2]}); });
  table.add("MirrorPad", "", [](N n) { return mirrorPadded(n, n[0], n[1]); });
}

}  // namespace

void addTensors(Translators& table) {
  addShapes(table);
  addSlices(table);
  table.add("Const", "", [](N n) { return n.constant(n.attr<Tensor>("value")); });
  table.add("Fill", "broadcast", [](N n) { return broadcastTo(n[1], asSizes(n[0])); });
  table.add("Empty", "broadcast", emptyTensor);
  table.add("ZerosLike", "broadcast", zerosLike);
  table.add("OnesLike", "broadcast", onesLike);
  table.add("Range", "", [](N n) { return range(n[0], n[1], n[2]); });
  table.add("LinSpace", "", [](N n) { return linspace(n[0], n[1], asSizes(n[2])); });
  table.add("OneHot", "", oneHots);
}

}  // namespace dodiff::tensorflow
