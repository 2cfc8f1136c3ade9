// The ops that combine or compare elements along axes.

#include <dodiff/activations.h>
#include <dodiff/bitwise.h>
#include <dodiff/ordering.h>

#include "ops/formats/onnx/export/loops.h"
#include "ops/formats/onnx/export/rows.h"

namespace dodiff::onnx_export {
namespace {

constexpr TypeSet kCompared = kCommon + DType::i8 + DType::u8;

/// The length of the list of axes, if it is known.
std::optional<int64_t> axisCount(N n) {
  return typeOf(n[1]).isConcrete() ? std::optional(elementCount(typeOf(n[1]).sizes())) : std::nullopt;
}

Form reduction(const char* op) {
  return [op](N n) {
    Attributes attributes = {{"keepdims", n.attr<bool>("keepDims")}};
    if (n.inputCount() > 1 && axisCount(n) == 0) return n[0];
    if (n.inputCount() > 1 && !axisCount(n)) attributes.set("noop_with_empty_axes", true);
    return n.emit(op, {n[0], asList(n.optional(1))}, attributes);
  };
}

/// For an op that changes its operand even if it is given no axes.
Form compositeReduction(const char* op) {
  return [op](N n) {
    const bool hasAxes = n.inputCount() == 1 || axisCount(n) > 0;
    return hasAxes && isFloat(n.dtype()) ? reduction(op)(n) : n.decomposed();
  };
}

/// Lets an op that depends only on the order of its elements take u64, which it gets as i64 in the same order.
Form keepingOrder(Form form) {
  return [form = std::move(form)](N n) {
    if (n.dtype() != DType::u64) return form(n);
    const auto flipped = [](const SDVariable& x) { return bitwise::bitXor(x, uint64_t{1} << 63); };
    const SDVariable result = n.rebuilt(joined(Variables{castTo(flipped(n[0]), DType::i64)}, partOf(n.args(), 1)))[0];
    return Variables{n.result().dataType() == DType::u64 ? flipped(castTo(result, DType::u64)) : result};
  };
}

/// ONNX has no extremes of i16. That of no elements is a bound of i32, which must become one of i16.
Form alsoInI16(Form form) {
  return [form = std::move(form)](N n) {
    if (n.dtype() != DType::i16) return form(n);
    const SDVariable wide = n.rebuilt(joined(Variables{castTo(n[0], DType::i32)}, partOf(n.args(), 1)))[0];
    return Variables{castTo(minimum(maximum(wide, INT16_MIN), INT16_MAX), DType::i16)};
  };
}

/// The axes that `sum_to` sums over, if that does not depend on the free sizes.
std::optional<Sizes> knownSummedAxes(const Shape& from, const Shape& to) {
  Sizes axes;
  const size_t lead = from.size() - to.size();
  for (size_t axis = 0; axis < from.size(); ++axis) {
    const Dim target = axis < lead ? Dim(1) : to[axis - lead];
    if (target == from[axis] || from[axis] == 1) continue;
    if (!target.isNumber()) return std::nullopt;
    if (target == 1) axes.push_back(static_cast<int64_t>(axis));
  }
  return axes;
}

SDVariable sumTo(N n) {
  const SDVariable sizes = asList(n[1]);
  const std::optional<Shape>& from = typeOf(n[0]).shape;
  const std::optional<Shape>& to = typeOf(n.result()).shape;
  if (const std::optional<Sizes> axes = from && to ? knownSummedAxes(*from, *to) : std::nullopt) {
    const bool areLeading =
        axes->size() == from->size() - to->size() && (axes->empty() || axes->back() < std::ssize(*axes));
    return areLeading ? sum(n[0], *axes) : reshape(sum(n[0], *axes, KeepDims::yes), sizes);
  }
  const SDVariable lined = concat({fill(shape(shape(n[0])) - shape(sizes), DType::i64, 1), sizes}, 0);
  // There is always the new axis to sum over. Given none, ONNX Runtime would reduce an empty tensor to one element.
  const SDVariable axes = joinSizes({0, positionsWhere(shape(n[0]) != lined) + 1});
  return reshape(sum(expandDims(n[0], {0}), axes, KeepDims::yes), sizes);
}

Form extreme(const char* op) {
  return keepingOrder([op](N n) {
    return n.emit(op, n.args(),
                  {{"axis", n.attr<int64_t>("axis")},
                   {"keepdims", n.attr<bool>("keepDims")},
                   {"select_last_index", n.attr<bool>("last")}});
  });
}

SDVariable topIndices(N n) {
  const Type indices = typeOf(n.result());
  return n.emit({{n.dtype(), indices.shape}, indices}, "TopK", {n[0], asList(n[1])},
                {{"axis", n.attr<int64_t>("axis")}, {"largest", n.attr<bool>("descending")}})[1];
}

Variables uniqueIndices(N n) {
  const Variables all =
      n.emit(joined(std::vector<Type>{{n.dtype()}}, n.resultTypes()), "Unique", n.args(), n.attributes());
  return partOf(all, 1);
}

/// h[0] = `start` and h[i+1] = factors[i] * h[i] + terms[i], along the axis and in the direction of the node.
SDVariable recurrence(N n, double start, const SDVariable& factors, const SDVariable& terms) {
  const SDVariable sizes = shape(factors);
  const SDVariable axis = floorMod(asList(n.args().back()), shape(sizes));
  const SDVariable outer = productOf(stridedSlice(sizes, {0}, axis, {1}));
  const SDVariable inner = productOf(stridedSlice(sizes, axis + 1, {INT64_MAX}, {1}));
  const auto byStep = [&](const SDVariable& x) {
    return permute(reshape(x, concat({outer, gather(sizes, axis), inner}, 0)), {1, 0, 2});
  };
  const SDVariable steps = gather(sizes, axis);
  Variables sequences = {byStep(factors)};
  if (terms) {
    // The first factor meets no term, so it must not count even if it is infinite.
    const SDVariable positions = expandDims(iota(integerBeside(steps, steps)), {1, 2});
    sequences = {where(n.attr<bool>("reverse") ? positions + 1 == steps : positions == 0, 0, sequences[0]),
                 byStep(terms)};
  }
  const Scan scan{.steps = steps,
                  .states = {fill(concat({outer, inner}, 0), n.dtype(), start)},
                  .sequences = sequences,
                  .reverse = n.attr<bool>("reverse")};
  const Variables results = emitScan(n, scan, [](const Variables& step) {
    return Variables{step.size() > 2 ? (step[0] * step[1]) + step[2] : step[0] * step[1], step[0]};
  });
  return reshape(permute(results[1], {1, 0, 2}), sizes);
}

SDVariable runningProduct(N n) {
  const SDVariable earlier = recurrence(n, 1, n[0], {});
  return n.attr<bool>("exclusive") ? earlier : earlier * n[0];
}

void addOrderings(Rows& rows) {
  rows.add("argmax", kCompared + DType::u64, extreme("ArgMax"));
  rows.add("argmin", kCompared + DType::u64, extreme("ArgMin"));
  rows.add("top_indices", kCompared + DType::i16 + DType::u64, keepingOrder(topIndices));
  rows.add("unique_indices", kWideFloats + DType::i64 + DType::i8, uniqueIndices);
  rows.add("cumsum", kCommon, [](N n) { return n.emit("CumSum", {n[0], castTo(n[1], DType::i64)}, n.attributes()); });
  rows.add("cumprod", kWideFloats + kIntegers, runningProduct);
  rows.add("linear_recurrence", kWideFloats, [](N n) { return recurrence(n, 0, n[0], n[1]); });
}

SDVariable classNumbers(N n, const SDVariable& labels) {
  SDVariable numbers = castTo(labels, DType::i64);
  for (const int64_t ignored : n.attr<Sizes>("ignored")) numbers = where(numbers == ignored, -1, numbers);
  return numbers;
}

SDVariable likelihood(N n) {
  const SDVariable numbers = classNumbers(n, n[1]);
  const SDVariable losses = -squeeze(gatherElements(n[0], expandDims(numbers, {-1}), -1), {-1});
  return n.attr<Sizes>("ignored").empty() ? losses : where(numbers >= 0, losses, 0);
}

void addLosses(Rows& rows) {
  rows.add("class_numbers", kIntegers, [](N n) { return castTo(classNumbers(n, n[0]), DType::i32); });
  rows.add("label_mask", kIntegers,
           [](N n) { return expandDims(castTo(n[0], DType::i64), {-1}) == iota(integerBeside(n[0], n[1])); });
  rows.add("negative_log_likelihood", kFloats, likelihood);
  rows.add("sparse_cross_entropy", kWideFloats, decomposed);
  rows.add("cross_entropy", kWideFloats, decomposed);
}

}  // namespace

void addReductions(Rows& rows) {
  constexpr TypeSet kExtremes = kCompared + DType::boolean + DType::i16 + DType::u64;
  rows.add("sum", kCommon, reduction("ReduceSum"));
  rows.add("prod", kCommon, reduction("ReduceProd"));
  rows.add("max", kExtremes, alsoInI16(keepingOrder(reduction("ReduceMax"))));
  rows.add("min", kExtremes, alsoInI16(keepingOrder(reduction("ReduceMin"))));
  rows.add("mean", kNumbers, compositeReduction("ReduceMean"));
  rows.add("norm2", kFloats, compositeReduction("ReduceL2"));
  rows.add("log_sum_exp", kWideFloats, decomposed);
  rows.add("sum_to", kAllTypes, sumTo);
  rows.add("mmul", kCommon + DType::u32 + DType::u64, "MatMul");
  addOrderings(rows);
  addLosses(rows);
}

}  // namespace dodiff::onnx_export
