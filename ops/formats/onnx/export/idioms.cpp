// Builders spell many of ONNX's ops out. These rules find them again, since runtimes have kernels for the whole.

#include <array>

#include <dodiff/activations.h>

#include "graph/match.h"
#include "ops/formats/onnx/export/cnn.h"
#include "ops/formats/onnx/export/rows.h"
#include "ops/nn/convolution.h"
#include "ops/support/known_ops.h"
#include "ops/support/modes.h"

namespace dodiff::onnx_export {
namespace {

/// A pattern for a value that only one node reads on the way to the exported outputs. Two nodes of an ONNX file stay
/// apart, so that both keep their names.
auto readOnce(N n, auto pattern) {
  return [&n, pattern](Graph& graph, ValueId value) {
    const bool isApart = n.sourceOpset() && graph.producer(value).origin.source != n.node().origin.source;
    return !isApart && matches(graph, value, pattern) && n.usesOf(graph.handle(value)) == 1;
  };
}

BuildContext contextOf(N n, const Node& node) { return {node, Graph::of(n[0]).handles(node.inputs)}; }

/// Whether two values have equal expression trees. Values before `firstNew` in that of `rebuilt` are its leaves.
bool isSameExpression(const Graph& graph, ValueId value, ValueId rebuilt, ValueId firstNew) {
  if (graph.value(value).constant && graph.value(rebuilt).constant)
    return identical(*graph.value(value).constant, *graph.value(rebuilt).constant);
  if (rebuilt < firstNew) return value == rebuilt;
  const Node& given = graph.producer(value);
  const Node& wanted = graph.producer(rebuilt);
  return given.op == wanted.op && std::ranges::equal(given.attributes, wanted.attributes) &&
         std::ranges::equal(given.inputs, wanted.inputs,
                            [&](ValueId a, ValueId b) { return isSameExpression(graph, a, b, firstNew); });
}

/// Whether the node's result is what `builder` makes of x. So a pattern only has to find the builder's arguments, and
/// need not repeat its formula.
bool isBuiltBy(N n, const SDVariable& x, const std::function<SDVariable(const SDVariable&)>& builder) {
  if (typeOf(x) != typeOf(n.result())) return false;
  const Graph& graph = Graph::of(x);
  const auto firstNew = static_cast<ValueId>(graph.valueCount());
  return isSameExpression(graph, graph.idOf(n.result()), graph.idOf(builder(x)), firstNew);
}

SDVariable leakyRelu(N n) {
  SDVariable x;
  SDVariable slopes;
  if (!matches(n.result(), m::op(kWhere, m::any(), &x, m::op(kMul, m::any(), &slopes))) || !x.hasRank()) return {};
  if (!isBuiltBy(n, x, [&](const SDVariable& v) { return nn::prelu(v, slopes); })) return {};
  double slope = 0;
  return matches(slopes, m::anyScalar(&slope)) ? n.emit("LeakyRelu", {x}, {{"alpha", slope}})
                                               : n.emit("PRelu", {x, slopes});
}

SDVariable hardSigmoid(N n) {
  SDVariable x;
  double slope = 0;
  double offset = 0;
  const auto line = m::op(kAdd, m::op(kMul, &x, m::anyScalar(&slope)), m::anyScalar(&offset));
  if (!matches(n.result(), m::op(kWhere, m::op(kLte, line)))) return {};
  if (!isBuiltBy(n, x, [&](const SDVariable& v) { return nn::hardSigmoid(v, slope, offset); })) return {};
  return n.emit("HardSigmoid", {x}, {{"alpha", slope}, {"beta", offset}});
}

SDVariable hardSwish(N n) {
  SDVariable x;
  if (!matches(n.result(), m::op(kWhere, m::op(kLte, &x))) || !isBuiltBy(n, x, nn::hardSwish)) return {};
  return n.emit("HardSwish", {x});
}

SDVariable tanhGelu(N n) {
  SDVariable x;
  if (!matches(n.result(), m::op(kMul, &x, m::op(kSigmoid))) || !isBuiltBy(n, x, nn::tanhGelu)) return {};
  return n.emit("Gelu", {x}, {{"approximate", "tanh"}});
}

/// Only an imported one stays, so that it can be switched on again. If a gradient reads the mask, it is spelled out.
SDVariable dropout(N n) {
  SDVariable isOn;
  SDVariable mask;
  SDVariable rate;
  const auto mode = m::allOf(m::op(kTrainingMode, &isOn), m::attribute("imported", true));
  const auto dropped = m::op(kWhere, m::allOf(m::op(kGte, m::any(), &rate), &mask));
  if (!matches(n.result(), m::op(kWhere, mode, dropped))) return {};
  const bool isOff = knownValue(isOn) != nullptr && !knownValue(isOn)->item<bool>();
  if (!isOff && n.usesOf(mask) > 1) return {};
  return n.emit("Dropout", {n[2], rate, isOff ? SDVariable() : isOn});
}

/// The vector of a value that holds a number for each channel of the image. An empty handle if it is another.
SDVariable channelVector(const SDVariable& value, const SDVariable& image) {
  if (!value.hasRank() || !image.hasRank() || value.rank() > image.rank()) return {};
  Shape expected(image.rank(), 1);
  expected[1] = image.getShape()[1];
  if (joined(Shape(image.rank() - value.rank(), 1), value.getShape()) != expected) return {};
  SDVariable vector;
  return reshape(matches(value, m::op(kReshape, &vector)) ? vector : value, {-1});
}

SDVariable convolutionWithBias(N n) {
  const Node* conv = nullptr;
  if (!n.node().is(kAdd) || !matches(n[0], readOnce(n, m::allOf(m::anyOf(m::op(kConv), m::op(kDeconv)), &conv))))
    return {};
  const SDVariable bias = channelVector(n[1], n[0]);
  if (!bias) return {};
  return (conv->is(kConv) ? emitConv : emitDeconv)(n, contextOf(n, *conv), bias);
}

SDVariable gemm(N n) {
  SDVariable a;
  SDVariable b;
  if (!n.node().is(kAdd) || !matches(n[0], readOnce(n, m::op(kMmul, &a, &b)))) return {};
  if (!n[0].hasRank() || n[0].rank() != 2 || typeOf(n[0]) != typeOf(n.result())) return {};
  SDVariable original;
  const bool isTransposed = matches(b, m::allOf(m::op(kPermute, &original), m::attribute("axes", Sizes{1, 0})));
  return n.emit("Gemm", {a, isTransposed ? original : b, n[1]}, {{"transB", isTransposed}});
}

/// A pattern for the normalized values of a layer norm, before its scale and bias.
auto standardized(N n, const Node** standardize) { return readOnce(n, m::allOf(m::op(kStandardize), standardize)); }

SDVariable layerNorm(N n) {
  const Node* standardize = nullptr;
  if (!n.node().is(kMul) || !matches(n[0], standardized(n, &standardize))) return {};
  return emitLayerNorm(n, contextOf(n, *standardize), n[1], {});
}

SDVariable layerNormWithBias(N n) {
  const Node* standardize = nullptr;
  SDVariable scale;
  if (!n.node().is(kAdd) || !matches(n[0], readOnce(n, m::op(kMul, standardized(n, &standardize), &scale)))) return {};
  return emitLayerNorm(n, contextOf(n, *standardize), scale, n[1]);
}

/// ONNX Runtime keeps its blocked layout of images through this op, but not through ReduceMean.
SDVariable globalAverage(N n) {
  const Tensor* axes = n.node().is(kMean) && n.inputCount() > 1 ? knownValue(n[1]) : nullptr;
  if (axes == nullptr || !n.attr<bool>("keepDims") || !n[0].hasRank() || n[0].rank() != 4) return {};
  const bool isSpatial = axisMask(toVector<int64_t>(*axes), 4) == std::vector{false, false, true, true};
  return isSpatial ? n.emit("GlobalAveragePool", {n[0]}) : SDVariable();
}

constexpr std::array kIdioms = {dropout,  leakyRelu,     hardSigmoid,       hardSwish,
                                tanhGelu, layerNorm,     layerNormWithBias, convolutionWithBias,
                                gemm,     globalAverage, asGatherOfBlocks};

}  // namespace

SDVariable asIdiom(N n) {
  if (n.result().dataType() != DType::f32 && n.result().dataType() != DType::f16) return {};
  for (const auto rule : kIdioms) {
    if (SDVariable whole = rule(n)) return whole;
  }
  return {};
}

}  // namespace dodiff::onnx_export
