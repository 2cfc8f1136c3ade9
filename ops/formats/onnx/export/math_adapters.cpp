// Earlier forms of the arithmetic, the comparisons, the reductions and the layers.

#include <limits>
#include <numbers>

#include "ops/formats/onnx/export/adapters.h"
#include "ops/nn/quantization.h"

namespace dodiff::onnx_export {
namespace {

constexpr double kUnbounded = std::numeric_limits<double>::infinity();

void inclusiveAsStrict(Call& c) {
  const bool isLess = c.node.op == "LessOrEqual";
  if (isFloat(c[0].dataType())) {
    c.results = {(isLess ? c[0] < c[1] : c[0] > c[1]) | (c[0] == c[1])};
  } else {
    c.results = {~(isLess ? c[0] > c[1] : c[0] < c[1])};
  }
}

void equalFloatsByOrder(Call& c) {
  if (isFloat(c[0].dataType())) c.results = {~((c[0] < c[1]) | (c[0] > c[1]) | isNaN(c[0]) | isNaN(c[1]))};
}

void nanByOrder(Call& c) { c.results = {~((c[0] < kUnbounded) | (c[0] > -kUnbounded))}; }

/// No float holds them all.
void extremeOfLongIntegers(Call& c) {
  if (c[0].dataType() != DType::i64 && c[0].dataType() != DType::u64) return;
  c.results = {where(c.node.op == "Max" ? c[0] > c[1] : c[0] < c[1], c[0], c[1])};
}

void withoutBroadcast(Call& c) {
  if (!c[0].hasRank() || typeOf(c[0]) != typeOf(c[1])) c.refuse("does not broadcast");
}

void clipAsExtremes(Call& c) { c.results = {minimum(maximum(c[0], c[1]), c[2])}; }

/// The early op takes no integers, and ONNX Runtime has it only in f32.
void clipOnlyInF32(Call& c) {
  if (c[0].dataType() != DType::f32) clipAsExtremes(c);
}

void freeClipAsExtremes(Call& c) {
  if (knownValue(c[1]) == nullptr || knownValue(c[2]) == nullptr) clipAsExtremes(c);
}

void addArithmeticAdapters(Adapters& table) {
  table.add({"Add", "Sub", "Mul", "Div", "CumSum"}, 14, inWiderType);
  table.add({"LessOrEqual", "GreaterOrEqual"}, 12, inclusiveAsStrict);
  table.add({"Equal"}, 11, equalFloatsByOrder);
  table.add({"Equal"}, 11, inWiderType);
  table.add({"Less", "Greater"}, 9, inWiderType);
  table.add({"IsNaN"}, 9, nanByOrder);
  table.add({"Max", "Min"}, 12, extremeOfLongIntegers);
  table.add({"Max", "Min"}, 12, inWiderType);
  table.add({"Max", "Min"}, 8, withoutBroadcast);
  table.add({"Clip"}, 12, clipOnlyInF32);
  table.add({"Clip"}, 11, freeClipAsExtremes);
  table.add({"Clip"}, 11, numberAsAttribute(1, "min"));
  table.add({"Clip"}, 11, numberAsAttribute(2, "max"));
}

/// Any and all, by a count. A sum of zeros and ones is 0 only without any 1.
void extremeOfFlags(Call& c) {
  if (c[0].dataType() != DType::boolean) return;
  const auto negatedForAll = [&](const SDVariable& flags) { return c.node.op == "ReduceMin" ? ~flags : flags; };
  const Variables operands = joined(Variables{castTo(negatedForAll(c[0]), DType::f32)}, partOf(c.inputs, 1));
  const Variables count = c.site.emit({{DType::f32, c.outputs[0].shape}}, "ReduceSum", operands, c.node.attributes);
  c.results = {negatedForAll(castTo(count[0], DType::boolean))};
}

void addReductionAdapters(Adapters& table) {
  table.add({"ReduceMax", "ReduceMin"}, 20, extremeOfFlags);
  table.add({"ReduceMax", "ReduceMin", "ReduceMean", "ReduceProd", "ReduceL2"}, 18, listAsAttribute(1, "axes"));
  table.add({"ReduceSum"}, 13, listAsAttribute(1, "axes"));
  table.add({"TopK"}, 11, inWiderType);
  table.add({"ReduceSum", "ReduceMax", "ReduceMin", "ReduceMean", "ReduceProd", "ReduceL2", "ArgMax", "ArgMin", "TopK"},
            11, axesFromStart);
  table.add({"TopK"}, 10, numberAsAttribute(1, "k"));
}

// The next two have the forms that PyTorch writes, which runtimes fuse again.

void geluSpelledOut(Call& c) {
  constexpr double kCubicTerm = 0.044715;
  const SDVariable x = widened(c[0]);
  const SDVariable odd = c.has("approximate")
                             ? tanh((x + (x * (x * x) * kCubicTerm)) * (std::numbers::sqrt2 * std::numbers::inv_sqrtpi))
                             : erf(x / std::numbers::sqrt2);
  c.results = {castTo(x * (odd + 1) * 0.5, c[0].dataType())};
}

void layerNormSpelledOut(Call& c) {
  const Sizes axes = axisRange(c.attr<int64_t>("axis"), 0);
  const SDVariable centered = c[0] - mean(c[0], axes, KeepDims::yes);
  const SDVariable variance = mean(pow(centered, 2), axes, KeepDims::yes);
  const SDVariable scaled = centered / sqrt(variance + c.attr<double>("epsilon")) * c[1];
  c.results = {c.hasInput(2) ? scaled + c[2] : scaled};
}

/// The clip keeps minus infinity from meeting the gate's 0.
void hardSwishSpelledOut(Call& c) {
  c.results = {clipByValue(c[0], -3, kUnbounded) * c.emit("HardSigmoid", {c[0]}, {{"alpha", 1.0 / 6}, {"beta", 0.5}})};
}

/// The early op takes all axes from the given one on.
void softmaxAlongLastAxis(Call& c) {
  const int64_t axis = c.attr<int64_t>("axis");
  if (axis == -1) return;
  if (!c[0].hasRank()) return c.refuse("works only along the last axis");
  Sizes order = axisRange(0, c[0].rank());
  std::swap(order[normalizeAxis(axis, order.size())], order.back());
  if (std::ranges::is_sorted(order)) return;
  const SDVariable moved = permute(c[0], order);
  c.results = {permute(c.site.emit({typeOf(moved)}, c.node.op, {moved}, {{"axis", int64_t{-1}}})[0], order)};
}

void withoutUnitDilations(Call& c) {
  if (std::ranges::max(c.attr<Sizes>("dilations")) == 1) c.drop("dilations");
}

void withOneScale(Call& c) {
  if (!isSingle(c[1])) return c.refuse("takes only one scale");
  c.drop("axis");
  for (size_t i = 1; c.hasInput(i); ++i) c.inputs[i] = reshape(c[i], Sizes{});
}

void addLayerAdapters(Adapters& table) {
  table.add({"Gelu"}, 20, geluSpelledOut);
  table.add({"LayerNormalization"}, 17, layerNormSpelledOut);
  table.add({"HardSwish"}, 14, hardSwishSpelledOut);
  table.add({"Softmax", "LogSoftmax"}, 13, softmaxAlongLastAxis);
  table.add({"Softmax", "LogSoftmax"}, 11, axesFromStart);
  table.add({"Dropout"}, 12, numberAsAttribute(1, "ratio"));
  table.add({"AveragePool"}, 19, withoutUnitDilations);
  table.add({"MaxPool"}, 12, inWiderType);
  table.add({"MaxPool"}, 10, withoutUnitDilations);
  table.add({"QuantizeLinear", "DequantizeLinear"}, 13, withOneScale);
  table.add({"DFT"}, 20, numberAsAttribute(2, "axis"));
}

}  // namespace

void addMathAdapters(Adapters& table) {
  addArithmeticAdapters(table);
  addReductionAdapters(table);
  addLayerAdapters(table);
}

}  // namespace dodiff::onnx_export
