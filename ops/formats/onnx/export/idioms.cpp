// Builders spell many of ONNX's ops out. These rules find them again, since runtimes have kernels for the whole.

#include <array>

#include <dodiff/activations.h>

#include "ops/formats/onnx/export/cnn.h"
#include "ops/formats/onnx/export/rows.h"

namespace dodiff::onnx_export {
namespace {

/// The node that computes the value, if it is that op and nothing else reads the value.
std::optional<BuildContext> solelyFor(N n, const SDVariable& value, std::string_view op) {
  return n.usesOf(value) == 1 ? madeBy(value, op) : std::nullopt;
}

/// The value that is reached by taking these operands in turn. An empty handle if there is none.
SDVariable operandAt(SDVariable value, std::initializer_list<size_t> path) {
  Graph& graph = Graph::of(value);
  for (const size_t input : path) {
    const ValueIds& inputs = graph.producer(graph.idOf(value)).inputs;
    if (input >= inputs.size()) return {};
    value = graph.handle(inputs[input]);
  }
  return value;
}

std::optional<double> numberAt(const SDVariable& value, std::initializer_list<size_t> path) {
  const SDVariable operand = operandAt(value, path);
  const Tensor* known = operand ? knownValue(operand) : nullptr;
  return known != nullptr && known->rank() == 0 ? std::optional(known->item<double>()) : std::nullopt;
}

/// Whether `value` is computed as `pattern` is. The pattern's own values are those from `firstOwn` on; only they are
/// looked into.
bool matches(const Graph& graph, ValueId value, ValueId pattern, ValueId firstOwn) {
  if (graph.value(value).constant && graph.value(pattern).constant)
    return identical(*graph.value(value).constant, *graph.value(pattern).constant);
  if (pattern < firstOwn) return value == pattern;
  const Node& given = graph.producer(value);
  const Node& wanted = graph.producer(pattern);
  return given.op == wanted.op && std::ranges::equal(given.attributes, wanted.attributes) &&
         std::ranges::equal(given.inputs, wanted.inputs,
                            [&](ValueId a, ValueId b) { return matches(graph, a, b, firstOwn); });
}

/// The value at `path` from the node's result, if `formula` makes that result of it. Else an empty handle.
SDVariable argumentOf(N n, std::initializer_list<size_t> path,
                      const std::function<SDVariable(const SDVariable&)>& formula) {
  const SDVariable x = operandAt(n.result(), path);
  if (!x || typeOf(x) != typeOf(n.result())) return {};
  const Graph& graph = Graph::of(x);
  const auto firstOwn = static_cast<ValueId>(graph.valueCount());
  return matches(graph, graph.idOf(n.result()), graph.idOf(formula(x)), firstOwn) ? x : SDVariable();
}

SDVariable leakyRelu(N n) {
  const SDVariable slopes = operandAt(n.result(), {2, 1});
  if (!madeBy(n[2], "mul")) return {};
  const SDVariable x = argumentOf(n, {1}, [&](const SDVariable& v) { return nn::prelu(v, slopes); });
  if (!x || !x.hasRank()) return {};
  const std::optional<double> slope = numberAt(slopes, {});
  return slope ? n.emit("LeakyRelu", {x}, {{"alpha", *slope}}) : n.emit("PRelu", {x, slopes});
}

SDVariable hardSigmoid(N n) {
  const std::optional<double> slope = numberAt(n.result(), {0, 0, 0, 1});
  const std::optional<double> offset = numberAt(n.result(), {0, 0, 1});
  if (!slope || !offset) return {};
  const SDVariable x =
      argumentOf(n, {0, 0, 0, 0}, [&](const SDVariable& v) { return nn::hardSigmoid(v, *slope, *offset); });
  return x ? n.emit("HardSigmoid", {x}, {{"alpha", *slope}, {"beta", *offset}}) : x;
}

SDVariable hardSwish(N n) {
  const SDVariable x = argumentOf(n, {0, 0}, nn::hardSwish);
  return x ? n.emit("HardSwish", {x}) : x;
}

SDVariable tanhGelu(N n) {
  const SDVariable x = madeBy(n[1], "sigmoid") ? argumentOf(n, {0}, nn::tanhGelu) : SDVariable();
  return x ? n.emit("Gelu", {x}, {{"approximate", "tanh"}}) : x;
}

/// Only an imported one stays, so that it can be switched on again. If a gradient reads the mask, it is spelled out.
SDVariable dropout(N n) {
  const auto mode = madeBy(operandAt(n.result(), {0}), "training_mode");
  const auto dropped = madeBy(n[1], "where");
  if (!mode || !mode->attr<bool>("imported") || !dropped || !madeBy(dropped->arg(), "gte")) return {};
  const Tensor* isOn = knownValue(mode->arg());
  const bool isOff = isOn != nullptr && !isOn->item<bool>();
  if (!isOff && n.usesOf(dropped->arg()) > 1) return {};
  return n.emit("Dropout", {n[2], operandAt(dropped->arg(), {1}), isOff ? SDVariable() : mode->arg()});
}

/// The vector of a value that holds a number for each channel of the image. An empty handle if it is another.
SDVariable channelVector(const SDVariable& value, const SDVariable& image) {
  if (!value.hasRank() || !image.hasRank() || value.rank() > image.rank()) return {};
  Shape expected(image.rank(), 1);
  expected[1] = image.getShape()[1];
  if (joined(Shape(image.rank() - value.rank(), 1), value.getShape()) != expected) return {};
  const auto lined = madeBy(value, "reshape");
  return reshape(lined ? lined->arg() : value, {-1});
}

SDVariable convolutionWithBias(N n) {
  const auto conv = solelyFor(n, n[0], "conv");
  const auto deconv = solelyFor(n, n[0], "deconv");
  const SDVariable bias = conv || deconv ? channelVector(n[1], n[0]) : SDVariable();
  if (!bias) return {};
  return conv ? emitConv(n, *conv, bias) : emitDeconv(n, *deconv, bias);
}

SDVariable gemm(N n) {
  const auto product = solelyFor(n, n[0], "mmul");
  if (!product || !n[0].hasRank() || n[0].rank() != 2 || typeOf(n[0]) != typeOf(n.result())) return {};
  const auto turned = madeBy(product->arg(1), "permute");
  const bool isTurned = turned && turned->attr<Sizes>("axes") == Sizes{1, 0};
  return n.emit("Gemm", {product->arg(0), isTurned ? turned->arg() : product->arg(1), n[1]}, {{"transB", isTurned}});
}

SDVariable scaledLayerNorm(N n, const BuildContext& product, const SDVariable& bias) {
  const auto standardize = solelyFor(n, product.arg(), "standardize");
  const bool isOutput = standardize && standardize->node().outputs[0] == product.node().inputs[0];
  return isOutput ? emitLayerNorm(n, *standardize, product.arg(1), bias) : SDVariable();
}

SDVariable layerNorm(N n) { return scaledLayerNorm(n, n, {}); }

SDVariable layerNormWithBias(N n) {
  const auto product = solelyFor(n, n[0], "mul");
  return product ? scaledLayerNorm(n, *product, n[1]) : SDVariable();
}

/// ONNX Runtime keeps its blocked layout of images through this op, but not through ReduceMean.
SDVariable globalAverage(N n) {
  const Tensor* axes = n.inputCount() > 1 ? knownValue(n[1]) : nullptr;
  if (axes == nullptr || !n.attr<bool>("keepDims") || !n[0].hasRank() || n[0].rank() != 4) return {};
  const bool isSpatial = axisMask(toVector<int64_t>(*axes), 4) == std::vector{false, false, true, true};
  return isSpatial ? n.emit("GlobalAveragePool", {n[0]}) : SDVariable();
}

/// Each rule, after the op of the last node that it covers.
constexpr std::array<std::pair<std::string_view, SDVariable (*)(N)>, 10> kIdioms = {{
    {"where", dropout},
    {"where", leakyRelu},
    {"where", hardSigmoid},
    {"where", hardSwish},
    {"mul", tanhGelu},
    {"mul", layerNorm},
    {"add", layerNormWithBias},
    {"add", convolutionWithBias},
    {"add", gemm},
    {"mean", globalAverage},
}};

}  // namespace

SDVariable asIdiom(N n) {
  if (n.result().dataType() != DType::f32 && n.result().dataType() != DType::f16) return {};
  for (const auto& [op, rule] : kIdioms) {
    if (SDVariable whole = madeBy(n.result(), op) ? rule(n) : SDVariable()) return whole;
  }
  return {};
}

}  // namespace dodiff::onnx_export
