#include "passes/specialize/quantized_products.h"

#include <array>
#include <cmath>

#include <dodiff/activations.h>
#include <dodiff/arithmetic.h>
#include <dodiff/logic.h>
#include <dodiff/shape.h>

#include "graph/build.h"
#include "ops/nn/convolution.h"
#include "ops/nn/integer_products.h"
#include "ops/nn/pooling.h"
#include "ops/nn/quantization.h"
#include "ops/support/known_ops.h"
#include "ops/support/operands.h"
#include "passes/rewrite/rewrite.h"

namespace dodiff {
namespace {

/// An operand that is dequantized from 8 bits to f32.
struct Dequantized {
  static std::optional<Dequantized> of(const SDVariable& operand) {
    Dequantized found;
    const Node* node = nullptr;
    const auto pattern = m::allOf(m::op(kDequantize, &found.integers, &found.scale, &found.zero), &node);
    const bool isTransposed = matches(operand, m::allOf(m::op(kPermute, pattern), m::attribute("axes", Sizes{1, 0})));
    if (!isTransposed && !matches(operand, pattern)) return std::nullopt;
    const DType dtype = found.integers.dataType();
    const bool hasTypes = operand.dataType() == DType::f32 && byteSize(dtype) == 1 && found.zero.dataType() == dtype;
    if (!hasTypes || !operand.hasRank() || node->attributes.get<int64_t>("blockSize") != 0) return std::nullopt;
    if (!isSingle(found.scale) || !isSingle(found.zero)) {
      const auto axis = static_cast<int64_t>(normalizeAxis(node->attributes.get<int64_t>("axis"), operand.rank()));
      found.axis = isTransposed ? 1 - axis : axis;
    }
    if (isTransposed) found.integers = transpose(found.integers);
    return found;
  }

  SDVariable spread(const SDVariable& parameter) const { return spreadOver(parameter, integers, {axis.value_or(0)}); }

  SDVariable integers;
  SDVariable scale;
  SDVariable zero;
  /// Along which the scale and the zero point vary.
  std::optional<int64_t> axis;
};

Variables asIntegerProduct(const Site& site, const NodeTest& hasKernel) {
  const bool isConv = site.is(kConv);
  if (!isConv && !site.is(kMmul)) return {};
  const std::optional<Dequantized> x = Dequantized::of(site.arg(0));
  const std::optional<Dequantized> weights = Dequantized::of(site.arg(1));
  if (!x || !weights || x->axis) return {};
  if (weights->axis && weights->axis != (isConv ? 0 : site.arg(1).rank() - 1)) return {};
  Attributes attributes = site.attributes();
  attributes.set("to", DType::f32);
  const SDVariable sums =
      applyOp(isConv ? kIntegerConv : kIntegerMmul,
              {x->integers, weights->integers, x->spread(x->zero), weights->spread(weights->zero)}, attributes);
  if (!hasKernel(site.graph(), site.graph().producer(site.graph().idOf(sums)))) return {};
  const SDVariable scales = castTo(x->spread(x->scale), DType::f32) * castTo(weights->scale, DType::f32);
  return {sums * spreadOver(scales, sums, {isConv ? 1 : -1})};
}

/// A layer that ends in a `quantize` divides its scales and its bias by that one's scale, and not each result.
Variables foldOutputScale(const Site& site) {
  double step = 0;
  if (!site.is(kQuantize) || !site.operandMatches(1, m::anyScalar(&step)) || step == 1 || !(step > 0)) return {};
  SDVariable sums;
  SDVariable scales;
  SDVariable bias;
  const auto once = [&](auto pattern) { return m::oneUse(site.uses(), pattern); };
  const auto product = m::allOf(m::anyOf(m::op(kIntegerMmul), m::op(kIntegerConv)), &sums);
  const auto scaled = once(m::op(kMul, product, &scales));
  const auto layer = m::anyOf(scaled, once(m::op(kAdd, scaled, &bias)));
  const bool hasRelu = site.operandMatches(0, once(m::op(kRelu, layer)));
  if (!hasRelu && !site.operandMatches(0, layer)) return {};
  SDVariable steps = sums * (scales / site.arg(1));
  if (bias) steps += bias / site.arg(1);
  return site.rebuild({hasRelu ? nn::relu(steps) : steps, scalarLike(steps, 1), site.arg(2)});
}

/// Between a `dequantize` and a `quantize` that undoes it, a max pooling can take the integers.
Variables poolIntegers(const Site& site) {
  SDVariable integers;
  double step = 0;
  double zero = 0;
  const Node* pooling = nullptr;
  const auto real = m::op(kDequantize, &integers, m::anyScalar(&step), m::anyScalar(&zero));
  if (!site.matches(m::op(kQuantize, m::allOf(m::op(kMaxPool, real), &pooling)))) return {};
  const bool undoes = site.operandMatches(1, m::scalar(step)) && site.operandMatches(2, m::scalar(zero)) &&
                      integers.dataType() == site.result().type.dtype && byteSize(integers.dataType()) == 1;
  const bool isExact = site.arg().dataType() == DType::f32 && step > 0 && std::isnormal(static_cast<float>(step)) &&
                       std::isfinite(static_cast<float>(step * UINT8_MAX));
  return undoes && isExact ? Variables{applyOp(kMaxPool, {integers}, pooling->attributes)} : Variables{};
}

Variables foldCast(const Site& site) {
  const Node* product = nullptr;
  const auto sums = m::allOf(m::anyOf(m::op(kIntegerMmul), m::op(kIntegerConv)), &product);
  if (!site.matches(m::op(kCast, m::oneUse(site.uses(), sums))) || site.result().type.dtype != DType::f32) return {};
  Attributes attributes = product->attributes;
  attributes.set("to", DType::f32);
  return {applyOp(*product->op, site.graph().handles(product->inputs), attributes)};
}

}  // namespace

void multiplyAsIntegers(Graph& graph, const NodeTest& hasKernel) {
  const auto readsIntegers = [](const Node& node) {
    return node.is(kDequantize) || node.is(kIntegerMmul) || node.is(kIntegerConv);
  };
  if (std::ranges::none_of(graph.nodes(), readsIntegers)) return;
  const std::array<Rule, 4> rules = {[&](const Site& site) { return asIntegerProduct(site, hasKernel); }, foldCast,
                                     foldOutputScale, poolIntegers};
  rewrite(graph, rules);
}

}  // namespace dodiff
