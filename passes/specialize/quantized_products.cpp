#include "passes/specialize/quantized_products.h"

#include <array>
#include <cmath>
#include <map>

#include <dodiff/activations.h>
#include <dodiff/arithmetic.h>
#include <dodiff/logic.h>
#include <dodiff/matmul.h>
#include <dodiff/shape.h>

#include "graph/build.h"
#include "graph/model/sharing.h"
#include "graph/support/fail.h"
#include "graph/tensor/convert.h"
#include "ops/nn/convolution.h"
#include "ops/nn/integer_products.h"
#include "ops/nn/pooling.h"
#include "ops/nn/quantization.h"
#include "ops/support/known_ops.h"
#include "ops/support/operands.h"
#include "passes/rewrite/rewrite.h"
#include "passes/specialize/transposed_weights.h"

namespace dodiff {
namespace {

/// For an operand that is dequantized from 8 bits to f32 without blocks, and then perhaps transposed.
std::optional<Dequantized> bytesOf(const SDVariable& operand) {
  SDVariable source;
  const bool isTransposed = matches(operand, m::allOf(m::op(kPermute, &source), m::attribute("axes", Sizes{1, 0})));
  std::optional<Dequantized> found = Dequantized::of(isTransposed ? source : operand);
  if (!found || found->blockSize > 0 || operand.dataType() != DType::f32) return std::nullopt;
  const DType dtype = found->integers.dataType();
  if (byteSize(dtype) > 1 || found->zero.dataType() != dtype) return std::nullopt;
  if (isTransposed) found->integers = transpose(found->integers);
  if (isTransposed && found->axis) found->axis = 1 - *found->axis;
  return found;
}

Variables asIntegerProduct(const Site& site, const NodeTest& hasKernel) {
  const bool isConv = site.is(kConv);
  if (!isConv && !site.is(kMmul)) return {};
  const std::optional<Dequantized> x = bytesOf(site.arg(0));
  const std::optional<Dequantized> weights = bytesOf(site.arg(1));
  if (!x || !weights || x->axis || !cannotOverflow(termsOfSums(site.arg(1).getShape(), isConv))) return {};
  if (weights->axis && weights->axis != (isConv ? 0 : site.arg(1).rank() - 1)) return {};
  Attributes attributes = site.attributes();
  attributes.set("to", DType::f32);
  const SDVariable zeros = spreadOver(weights->zero, weights->integers, {weights->axis.value_or(0)});
  const SDVariable sums =
      applyOp(isConv ? kIntegerConv : kIntegerMmul,
              {x->integers, weights->integers, spreadOver(x->zero, x->integers, {}), zeros}, attributes);
  if (!hasKernel(site.graph(), site.graph().producer(site.graph().idOf(sums)))) return {};
  const SDVariable scales =
      castTo(spreadOver(x->scale, x->integers, {}), DType::f32) * castTo(weights->scale, DType::f32);
  return {sums * spreadOver(scales, sums, {isConv ? 1 : -1})};
}

/// Whether a `quantize` to bytes saturates at these numbers of steps or before, so that a clamp to them is idle.
bool saturatesWithin(const Site& site, double least, double greatest) {
  const DType dtype = site.result().type.dtype;
  double zero = 0;
  if (byteSize(dtype) > 1 || !site.operandMatches(2, m::anyScalar(&zero))) return false;
  const double lowest = dtype == DType::u8 ? 0 : INT8_MIN;
  return least + zero < lowest + 0.5 && greatest + zero > lowest + UINT8_MAX - 0.5;
}

/// A layer that ends in a `quantize` divides its scales, its bias and its clamp by that one's scale, and not each
/// result.
Variables foldOutputScale(const Site& site) {
  double step = 0;
  if (!site.is(kQuantize) || !site.operandMatches(1, m::anyScalar(&step)) || step == 1 || !(step > 0)) return {};
  SDVariable sums;
  SDVariable scales;
  SDVariable bias;
  double least = 0;
  double greatest = INFINITY;
  const auto once = [&](auto pattern) { return m::oneUse(site.uses(), pattern); };
  const auto product = m::allOf(m::anyOf(m::op(kIntegerMmul), m::op(kIntegerConv)), &sums);
  const auto scaled = once(m::op(kMul, product, &scales));
  const auto layer = m::anyOf(scaled, once(m::op(kAdd, scaled, &bias)));
  const bool hasRelu = site.operandMatches(0, once(m::op(kRelu, layer)));
  const bool hasClip = site.operandMatches(0, once(m::op(kClip, layer, m::anyScalar(&least), m::anyScalar(&greatest))));
  if (!hasRelu && !hasClip && !site.operandMatches(0, layer)) return {};
  SDVariable steps = sums * (scales / site.arg(1));
  if (bias) steps += bias / site.arg(1);
  if ((hasRelu || hasClip) && !saturatesWithin(site, least / step, greatest / step))
    steps = hasRelu ? nn::relu(steps) : clipByValue(steps, least / step, greatest / step);
  return site.rebuild({steps, scalarLike(steps, 1), site.arg(2)});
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

/// A product gives floats itself, and so can take an epilogue. An integer bias is then added as a float, if f32
/// holds the sums exactly.
Variables foldCast(const Site& site) {
  if (!site.is(kCast) || site.result().type.dtype != DType::f32) return {};
  const Node* product = nullptr;
  SDVariable bias;
  const auto sums = m::oneUse(site.uses(), m::allOf(m::anyOf(m::op(kIntegerMmul), m::op(kIntegerConv)), &product));
  if (!site.operandMatches(0, m::anyOf(sums, m::oneUse(site.uses(), m::op(kAdd, sums, &bias))))) return {};
  if (bias) {
    const std::optional<Shape>& weights = site.graph().type(product->inputs[1]).shape;
    const Dim terms = weights ? termsOfSums(*weights, product->is(kIntegerConv)) : Dim::unknown();
    if (!terms.isNumber() || terms.number() > kExactTerms) return {};
  }
  Attributes attributes = product->attributes;
  attributes.set("to", DType::f32);
  const SDVariable floats = applyOp(*product->op, site.graph().handles(product->inputs), attributes);
  return {bias ? floats + castTo(bias, DType::f32) : floats};
}

/// Finds the matmuls of floats by the transposed weights of an integer product.
class TransposedIntegerProducts {
 public:
  TransposedIntegerProducts(const Graph& graph, const NodeTest& hasKernel) {
    for (const Node& node : graph.nodes()) {
      if (node.is(kIntegerMmul) && hasKernel(graph, node))
        products_.emplace(MatrixView::of(graph, node.inputs[1]).source, &node);
    }
  }

  Variables operator()(const Site& site) const {
    if (!site.is(kMmul) || site.arg().dataType() != DType::f32) return {};
    Graph& graph = site.graph();
    const MatrixView floats = MatrixView::of(graph, site.node().inputs[1]);
    const std::optional<Dequantized> weights = centredBytesOf(graph.handle(floats.source));
    if (!weights) return {};
    const MatrixView integers = MatrixView::of(graph, graph.idOf(weights->integers));
    const auto product = products_.find(integers.source);
    if (product == products_.end()) return {};
    const NodeValues& operands = product->second->inputs;
    const bool flips = integers.isTransposed != MatrixView::of(graph, operands[1]).isTransposed;
    if (flips == floats.isTransposed || (weights->axis && weights->axis != (flips ? 0 : 1))) return {};
    if (!holdTheSame(graph, graph.idOf(weights->zero), operands[3])) return {};
    const SDVariable x = weights->scale ? site.arg() * castTo(reshape(weights->scale, {-1}), DType::f32) : site.arg();
    return {applyOp(transposedIntegerMmul(), {x, graph.handle(operands[1]), graph.handle(operands[3])})};
  }

 private:
  /// A dequantized matrix or, without a scale, one from which only its zero points are taken.
  static std::optional<Dequantized> centredBytesOf(const SDVariable& matrix) {
    if (!matrix.hasRank() || matrix.rank() != 2) return std::nullopt;
    Dequantized found;
    const auto widened = [](SDVariable* bytes) {
      return [bytes](Graph& graph, ValueId value) {
        return matches(graph, behindIdentities(graph, value), m::op(kCast, bytes));
      };
    };
    if (!matches(matrix, m::op(kSub, widened(&found.integers), widened(&found.zero)))) return bytesOf(matrix);
    if (!found.zero.hasRank() || !typeOf(found.zero).isConcrete()) return std::nullopt;
    const Sizes zeros = typeOf(found.zero).sizes();
    if (elementCount(zeros) > 1) found.axis = zeros.back() > 1 ? 1 : 0;
    return zeros.empty() || zeros.back() == 1 || zeros.back() == elementCount(zeros) ? std::optional(found)
                                                                                     : std::nullopt;
  }

  /// Whether two values have the same elements in the same order.
  static bool holdTheSame(const Graph& graph, ValueId a, ValueId b) {
    for (ValueId* value : {&a, &b}) {
      while (graph.producer(*value).is(kReshape) || isIdentity(graph.producer(*value)))
        *value = graph.producer(*value).inputs[0];
    }
    const std::optional<Tensor>& x = graph.value(a).constant;
    const std::optional<Tensor>& y = graph.value(b).constant;
    return a == b || (x && y && identical(x->reshape({x->size()}), y->reshape({y->size()})));
  }

  /// By the source of their weights.
  std::map<ValueId, const Node*> products_;
};

}  // namespace

const OpDef& transposedIntegerMmul() {
  static const OpDef op{
      .name = "transposed_integer_mmul",
      .traits = {.guardsSizes = true},
      .operands = {Role::data, Role::data, Role::data},
      .inferTypes = [](const InferContext&) { return DTypes{DType::f32}; },
      .inferShapes =
          [](const InferContext& c) {
            Shape shape = c.shape();
            if (!unify(shape.back(), c.shape(1)[1])) fail("{} does not fit the transpose of {}", c.type(), c.type(1));
            shape.back() = c.shape(1)[0];
            return Shapes{shape};
          },
      .decompose =
          [](const BuildContext& c) { return Variables{mmul(c.arg(), matrixTranspose(centred(c.arg(1), c.arg(2))))}; },
  };
  return op;
}

void multiplyAsIntegers(Graph& graph, const NodeTest& hasKernel) {
  const auto readsIntegers = [](const Node& node) {
    return node.is(kDequantize) || node.is(kIntegerMmul) || node.is(kIntegerConv);
  };
  if (std::ranges::none_of(graph.nodes(), readsIntegers)) return;
  const std::array<Rule, 4> rules = {[&](const Site& site) { return asIntegerProduct(site, hasKernel); }, foldCast,
                                     foldOutputScale, poolIntegers};
  rewrite(graph, rules);
  rewrite(graph, std::array<Rule, 1>{TransposedIntegerProducts(graph, hasKernel)});
}

}  // namespace dodiff
