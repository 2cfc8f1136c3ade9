// The ops that measure, rearrange and index tensors.

#include <numeric>

#include <dodiff/matmul.h>

#include "ops/formats/onnx/export/rows.h"
#include "ops/formats/onnx/translators/slice_bounds.h"

namespace dodiff::onnx_export {
namespace {

/// Leaves out an op that does nothing if the shape stays.
Form unlessSameShape(Form form) {
  return [form = std::move(form)](N n) {
    return n[0].hasRank() && typeOf(n[0]) == typeOf(n.result()) ? Variables{n[0]} : form(n);
  };
}

SDVariable firstOperand(N n) { return n[0]; }

SDVariable flat(const SDVariable& x) { return reshape(x, {-1}); }

SDVariable reshaped(N n) {
  const Tensor* sizes = knownValue(n[1]);
  const bool mayHaveZero = sizes == nullptr || std::ranges::count(toVector<int64_t>(*sizes), 0) > 0;
  const bool allowsZero = mayHaveZero && !n.attr<bool>("zeroKeepsSize");
  return n.emit("Reshape", {n[0], asList(n[1])}, allowsZero ? Attributes{{"allowzero", true}} : Attributes{});
}

/// ONNX takes an empty list for all axes of size 1.
SDVariable squeezed(N n) {
  if (n.inputCount() == 1) return n.emit("Squeeze", n.args());
  const SDVariable axes = asList(n[1]);
  if (typeOf(axes).isConcrete()) return axes.getShape()[0] == 0 ? n[0] : n.emit("Squeeze", {n[0], axes});
  const SDVariable sizes = shape(n[0]);
  return reshape(n[0], gather(sizes, positionsWhere(scatter(onesLike(sizes), axes, zerosLike(axes)) == 1)));
}

SDVariable permuted(N n) {
  const auto& given = n.attr<Sizes>("axes");
  const Sizes axes =
      mapped(given, [&](int64_t axis) { return static_cast<int64_t>(normalizeAxis(axis, given.size())); });
  return std::ranges::is_sorted(axes) ? n[0] : n.emit("Transpose", n.args(), {{"perm", axes}});
}

SDVariable matricesTransposed(N n) {
  const SDVariable batch = sizesOf(n[0], 0, -2);
  const SDVariable matrices =
      permute(reshape(n[0], joinSizes({productOf(batch), sizeAt(n[0], -2), sizeAt(n[0], -1)})), {0, 2, 1});
  return reshape(matrices, concat({batch, sizesOf(matrices, 1)}, 0));
}

SDVariable sizes(N n) {
  Attributes bounds;
  if (n.attr<int64_t>("begin") != 0) bounds.set("start", n.attr<int64_t>("begin"));
  if (n.attr<int64_t>("end") != INT64_MAX) bounds.set("end", n.attr<int64_t>("end"));
  return n.emit("Shape", n.args(), bounds);
}

SDVariable rangeLength(N n) {
  if (isFloat(n.dtype())) return castTo(maximum(ceil((n[1] - n[0]) / n[2]), 0), DType::i64);
  // The distance may fit only in u64.
  const SDVariable distance = castTo((n[1] - n[0]) * sign(n[2]), DType::u64);
  const SDVariable count = castTo((distance - 1) / castTo(abs(n[2]), DType::u64), DType::i64) + 1;
  return where(((n[2] > 0) & (n[1] > n[0])) | ((n[2] < 0) & (n[1] < n[0])), count, 0);
}

/// ONNX has no assertion, but a runtime stops at an index that is out of range.
SDVariable assertion(N n) {
  const SDVariable index = castTo(logicalNot(n[0]), DType::i64);
  return n.emit("Gather", {expandDims(n[0], {0}), index});
}

void addShapes(Rows& rows) {
  rows.add("identity", kAllTypes, firstOperand);
  rows.add("fixed", kAllTypes, firstOperand);
  rows.add("require", kAllTypes, firstOperand);
  rows.add("assert", DType::boolean, assertion);
  rows.add("guard", kAllTypes, decomposed);
  rows.add("require_size", kAllTypes, firstOperand);
  rows.add("stop_gradient", kAllTypes, firstOperand);
  rows.add("custom_gradient", kAllTypes, firstOperand);
  rows.add("reshape", kAllTypes, unlessSameShape(reshaped));
  rows.add("squeeze", kAllTypes, unlessSameShape(squeezed));
  rows.add("expand_dims", kAllTypes, unlessSameShape([](N n) { return n.emit("Unsqueeze", {n[0], asList(n[1])}); }));
  rows.add("broadcast", kNumbers + DType::boolean,
           unlessSameShape([](N n) { return n.emit("Expand", {n[0], asList(n[1])}); }));
  rows.add("permute", kAllTypes, permuted);
  rows.add("matrix_transpose", kAllTypes, matricesTransposed);
  rows.add("shape", kAllTypes, sizes);
  rows.add("size", kAllTypes, [](N n) { return isHalf(n.dtype()) ? prod(shape(n[0])) : n.emit("Size", n.args()); });
  rows.add("iota", kAllTypes, [](N n) {
    return n.emit("Range", {integerBeside(n[0], 0), integerBeside(n[0], n[0]), integerBeside(n[0], 1)});
  });
  rows.add("range_length", kWideFloats + DType::i64, rangeLength);
}

/// The axes that the bounds in operands `first` and on are for.
SDVariable slicedAxes(N n, size_t first) {
  return n.inputCount() > first + 3 ? asList(n[first + 3]) : iota(size(n[first]));
}

SDVariable sliced(N n) {
  const onnx_ops::SliceBounds bounds{asList(n[1]), asList(n[2]), asList(n[3]), slicedAxes(n, 1)};
  return n.emit("Slice", {n[0], bounds.begin, onnx_ops::exportedEnd(n[0], bounds), bounds.axes, bounds.strides});
}

SDVariable unslicedWithStrides(N n) {
  const SDVariable zeros = fill(asList(n[1]), n.dtype(), 0);
  const SDVariable places = stridedSlice(positionsOf(zeros), n[2], n[3], n[4], slicedAxes(n, 2));
  return reshape(scatterElements(flat(zeros), flat(places), flat(n[0]), 0), n[1]);
}

SDVariable unsliced(N n) {
  const Tensor* strides = knownValue(n[4]);
  if (strides == nullptr || toVector<int64_t>(*strides) != Sizes(strides->size(), 1)) return unslicedWithStrides(n);
  const SDVariable axes = slicedAxes(n, 2);
  const SDVariable lengths = gather(asList(n[1]), axes);
  const SDVariable begin = asList(n[2]);
  const SDVariable spare = lengths - gather(shape(n[0]), axes);
  const SDVariable before = minimum(maximum(where(begin < 0, begin + lengths, begin), 0), spare);
  return nn::pad(n[0], before, spare - before, {.axes = axes});
}

Variables parts(N n) {
  const auto count = n.attr<int64_t>("count");
  const auto axis = n.attr<int64_t>("axis");
  if (count == 1) return {n[0]};
  const auto equalSizes = [&] {
    const SDVariable whole = asList(sizeAt(n[0], axis));
    const SDVariable each = (whole + (count - 1)) / count;
    return concat({broadcastTo(each, {count - 1}), whole - (each * (count - 1))}, 0);
  };
  return n.emit(n.resultTypes(), "Split", {n[0], n.inputCount() > 1 ? asList(n[1]) : equalSizes()}, {{"axis", axis}});
}

SDVariable padded(N n) {
  return n.emit("Pad", {n[0], concat({asList(n[2]), asList(n[3])}, 0), n[1], asList(n.optional(4))}, n.attributes());
}

void addSlicing(Rows& rows) {
  rows.add("slice", kAllTypes, sliced);
  rows.add("unslice", kAllTypes, unsliced);
  rows.add("concat", kAllTypes,
           [](N n) { return n.inputCount() == 1 ? n[0] : n.emit("Concat", n.args(), n.attributes()); });
  rows.add("split", kAllTypes, parts);
  rows.add("pad", kCommon + DType::boolean + DType::i8 + DType::u8 + DType::u32 + DType::u64, padded);
}

SDVariable indicesOf(N n) { return n[1].dataType() == DType::i32 ? n[1] : castTo(n[1], DType::i64); }

Form gathering(const char* op) {
  return [op](N n) { return n.emit(op, {n[0], indicesOf(n)}, n.attributes()); };
}

/// All scatters become ScatterElements, the one that ONNX Runtime runs in order. Its threads race in ScatterND if an
/// index repeats.
SDVariable scattered(N n, const Variables& operands, int64_t axis) {
  const auto& mode = n.attr<std::string>("mode");
  return n.emit({typeOf(operands[0])}, "ScatterElements", operands,
                {{"axis", axis}, {"reduction", mode == "replace" ? "none" : mode}})[0];
}

SDVariable scatteredSlices(N n) {
  const auto axis = n.attr<int64_t>("axis");
  const SDVariable indices = flat(indicesOf(n));
  Variables sizes = {sizesOf(n[0], 0, axis), shape(indices)};
  if (axis != -1) sizes.push_back(sizesOf(n[0], axis + 1));
  const SDVariable lined = concat(sizes, 0);
  return scattered(n, {n[0], broadcastTo(linedAlong(indices, n[0], axis), lined), reshape(n[2], lined)}, axis);
}

SDVariable scatteredByCoordinates(N n) {
  const auto batch = n.attr<int64_t>("batchDims");
  if (n.attr<std::string>("mode") == "replace" && batch == 0)
    return n.emit("ScatterND", {n[0], castTo(n[1], DType::i64), n[2]});
  return reshape(scattered(n, {flat(n[0]), flat(gatherNd(positionsOf(n[0]), n[1], batch)), flat(n[2])}, 0),
                 shape(n[0]));
}

SDVariable nonzeros(N n) {
  if (n[0].hasRank() && n[0].rank() == 0) return stridedSlice(nonzero(flat(n[0])), {0}, {0}, {1}, {1});
  const Shape& shape = *typeOf(n.result()).shape;
  return transpose(n.emit({{DType::i64, Shape{shape[1], shape[0]}}}, "NonZero", {castTo(n[0], DType::boolean)})[0]);
}

void addIndexing(Rows& rows) {
  constexpr TypeSet kScattered = kWideFloats + kIntegers;
  rows.add("gather", kAllTypes, gathering("Gather"));
  rows.add("gather_elements", kAllTypes, gathering("GatherElements"));
  rows.add("gather_nd", kAllTypes, [](N n) {
    return n.emit("GatherND", {n[0], castTo(n[1], DType::i64)}, {{"batch_dims", n.attr<int64_t>("batchDims")}});
  });
  rows.add("scatter", kScattered, scatteredSlices);
  rows.add("scatter_elements", kScattered,
           [](N n) { return scattered(n, {n[0], indicesOf(n), n[2]}, n.attr<int64_t>("axis")); });
  rows.add("scatter_nd", kScattered, scatteredByCoordinates);
  rows.add("nonzero", kAllTypes, nonzeros);
}

}  // namespace

void addTensors(Rows& rows) {
  addShapes(rows);
  addSlicing(rows);
  addIndexing(rows);
}

}  // namespace dodiff::onnx_export
