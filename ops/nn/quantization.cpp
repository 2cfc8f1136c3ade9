#include "ops/nn/quantization.h"

#include <dodiff/indexing.h>

#include "graph/graph.h"
#include "graph/match.h"
#include "graph/support/lists.h"
#include "graph/tensor/convert.h"
#include "ops/support/family.h"
#include "ops/support/operands.h"
#include "ops/support/positions.h"
#include "ops/support/registry.h"

namespace dodiff {
namespace {

ScaleLayout scaleLayoutOf(const NodeContext& c) { return {c.attr<int64_t>("axis"), c.attr<int64_t>("blockSize")}; }

Attributes attributesOf(const ScaleLayout& layout) { return {{"axis", layout.axis}, {"blockSize", layout.blockSize}}; }

/// Checks that the scale and the zero point fit the values.
Shapes scaledShape(const InferContext& c) {
  const auto [axis, blockSize] = scaleLayoutOf(c);
  if (blockSize < 0) fail("the size of a block is {}, but must not be negative", blockSize);
  for (const size_t input : {1, 2}) {
    if (!c.type(input).shape || elementCount(c.shape(input)) == 1) continue;
    Shape expected = c.shape();
    Dim& along = expected[normalizeAxis(axis, expected.size())];
    if (blockSize > 0) along = (along + (blockSize - 1)) / blockSize;
    if (blockSize == 0) expected = Shape{along};
    // A size that is not known may yet be 1.
    if (canMatch(expected, c.shape(input)) || canMatch(Shape(c.rank(input), 1), c.shape(input))) continue;
    fail("the {} {} does not fit {}: it must be one number, or {}", input == 1 ? "scale" : "zero point", c.type(input),
         c.type(), toString(expected));
  }
  return sameShape(c);
}

SDVariable spreadOperand(const BuildContext& c, size_t input) {
  return spreadOver(c.arg(input), c.arg(), scaleLayoutOf(c));
}

SDVariable rounded(const SDVariable& steps, const SDVariable& zero) {
  const SDVariable whole = round(byteSize(zero.dataType()) > 2 ? castTo(steps, DType::f64) : widened(steps));
  return castTo(whole + castTo(zero, whole.dataType()), zero.dataType());
}

/// What saturates has no gradient.
SDVariable unrounded(const BuildContext& c) {
  const SDVariable steps = c.arg() / spreadOperand(c, 1);
  const SDVariable zero = castTo(spreadOperand(c, 2), steps.dataType());
  const SDVariable whole = round(steps) + zero;
  const DType integers = Graph::of(c.arg()).type(c.node().outputs[0]).dtype;
  return where(castTo(castTo(whole, integers), whole.dataType()) == whole, steps, 0);
}

SDVariable realValues(const BuildContext& c) {
  const SDVariable scale = widened(spreadOperand(c, 1));
  return castTo(centred(c.arg(), spreadOperand(c, 2)), scale.dataType()) * scale;
}

Variables quantizeToOwnRange(const BuildContext& c) {
  const SDVariable& x = c.arg();
  const SDVariable least = minimum(min(x), 0);
  const SDVariable spread = maximum(max(x), 0) - least;
  const SDVariable scale = where(spread == 0, 1, spread / UINT8_MAX);
  const SDVariable zero = castTo(round(-least / scale), DType::u8);
  return {rounded(x / scale, zero), scale, zero};
}

}  // namespace

const OpDef kQuantize{
    .name = "quantize",
    .traits = {.handlesHalves = true, .quantizes = true},
    .operands = {Role::data, Role::data, Role::data},
    .attributes = attributesOf(ScaleLayout{}),
    .inferTypes =
        [](const InferContext& c) {
          if (!isFloat(c.dtype()) || c.dtype(1) != c.dtype())
            fail("the values and the scale must be floats of one type");
          if (!isInteger(c.dtype(2))) fail("values are quantized to integers, not to {}", c.dtype(2));
          return DTypes{c.dtype(2)};
        },
    .inferShapes = scaledShape,
    .doDiff = gradientOf(unrounded),
    .decompose =
        [](const BuildContext& c) { return Variables{rounded(c.arg() / spreadOperand(c, 1), spreadOperand(c, 2))}; },
};

const OpDef kDequantize{
    .name = "dequantize",
    .traits = {.handlesHalves = true},
    .operands = {Role::data, Role::data, Role::data},
    .attributes = {{"axis", int64_t{1}}, {"blockSize", int64_t{0}}, {"to", DType::f32}},
    .inferTypes =
        [](const InferContext& c) {
          if (!isInteger(c.dtype()) || !isInteger(c.dtype(2)))
            fail("quantized values and their zero point are integers");
          if (!isFloat(c.dtype(1)) || !isFloat(c.attr<DType>("to"))) fail("the scale and the result must be floats");
          return DTypes{c.attr<DType>("to")};
        },
    .inferShapes = scaledShape,
    .doDiff = gradientOf(realValues),
    .decompose = [](const BuildContext& c) { return Variables{castTo(realValues(c), c.attr<DType>("to"))}; },
};

const OpDef kDynamicQuantize{
    .name = "dynamic_quantize",
    .traits = {.quantizes = true},
    .operands = {Role::data},
    .inferTypes = [](const InferContext& c) { return DTypes{DType::u8, checkOperands(c, Kinds::floating), DType::u8}; },
    .inferShapes = [](const InferContext& c) { return Shapes{c.type().shape, Shape{}, Shape{}}; },
    .doDiff =
        [](const GradContext& c) {
          const SDVariable x = identity(c.arg());
          const SDVariable scale = quantizeToOwnRange({c.node(), {x}})[1];
          return c.pullBack({castTo(x / scale, DType::f32), scale}, {c.grad(0), c.grad(1)}, {x});
        },
    .decompose = quantizeToOwnRange,
};

SDVariable quantize(const SDVariable& x, const SDVariable& scale, const SDVariable& zero, const ScaleLayout& layout) {
  return applyOp(kQuantize, {x, scale, zero}, attributesOf(layout));
}

SDVariable dequantize(const SDVariable& integers, const SDVariable& scale, const SDVariable& zero,
                      const ScaleLayout& layout, DType to) {
  Attributes attributes = attributesOf(layout);
  attributes.set("to", to);
  return applyOp(kDequantize, {integers, scale, zero}, attributes);
}

bool isSingle(const SDVariable& parameter) { return parameter.hasRank() && elementCount(parameter.getShape()) == 1; }

SDVariable spreadOver(const SDVariable& parameter, const SDVariable& x, const ScaleLayout& layout) {
  if (isSingle(parameter)) return parameter.rank() == 0 ? parameter : reshape(parameter, {});
  if (layout.blockSize > 0) return gather(parameter, iota(sizeAt(x, layout.axis)) / layout.blockSize, layout.axis);
  expectShape("a scale or zero point without blocks", parameter, {Dim::unknown()}, "a scalar or a vector");
  return linedAlong(parameter, x, layout.axis);
}

bool isAllZero(const SDVariable& integers) {
  const Tensor* known = knownValue(integers);
  return known != nullptr && std::ranges::count(toVector<int64_t>(*known), 0) == known->size();
}

SDVariable zeroPointOr(const SDVariable& zero, const SDVariable& x, DType dtype) {
  return zero ? zero : constantBeside(x, Tensor::zeros(dtype, {}));
}

SDVariable centred(const SDVariable& x, const SDVariable& zero) {
  const DType exact = isInteger(x.dataType()) && byteSize(x.dataType()) > 2 ? DType::f64 : DType::f32;
  return castTo(castTo(x, exact) - castTo(zero, exact), DType::f32);
}

std::optional<Dequantized> Dequantized::of(const SDVariable& x) {
  Dequantized found;
  const Node* node = nullptr;
  if (!x.hasRank() || !matches(x, m::allOf(m::op(kDequantize, &found.integers, &found.scale, &found.zero), &node)))
    return std::nullopt;
  if (!isSingle(found.scale) || !isSingle(found.zero)) {
    found.axis = normalizeAxis(node->attributes.get<int64_t>("axis"), x.rank());
    found.blockSize = node->attributes.get<int64_t>("blockSize");
  }
  return found;
}

std::function<Variables(const GradContext&)> gradientOf(std::function<SDVariable(const BuildContext&)> formula) {
  return [formula = std::move(formula)](const GradContext& c) {
    // With operands of its own, the formula's gradient stops there even if one operand depends on another.
    const Variables operands = mapped(c.args(), identity);
    return c.pullBack({castTo(formula({c.node(), operands}), c.grad().dataType())}, {c.grad()}, operands);
  };
}

void registerQuantization(OpRegistry& registry) { registry.add({&kQuantize, &kDequantize, &kDynamicQuantize}); }

}  // namespace dodiff
