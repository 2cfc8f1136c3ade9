#include <dodiff/activations.h>
#include <dodiff/generators.h>
#include <dodiff/ordering.h>
#include <dodiff/slicing.h>

#include "ops/formats/onnx/translators/translators.h"
#include "ops/support/family.h"

namespace dodiff::onnx_ops {
namespace {

using Unary = SDVariable (*)(const SDVariable&);

Translator withAlpha(SDVariable (*op)(const SDVariable&, double), double fallback) {
  return [=](const ForeignNode& n) { return op(n[0], n.real("alpha", fallback)); };
}

SDVariable prelu(const ForeignNode& n) {
  // Below opset 7, a vector has one slope for each channel.
  if (n.version() >= 7 || n[1].rank() != 1 || n[0].rank() <= 2) return nn::prelu(n[0], n[1]);
  Sizes sizes(n[0].getShape().size() - 1, 1);
  sizes.front() = -1;
  return nn::prelu(n[0], reshape(n[1], sizes));
}

SDVariable selu(const ForeignNode& n) {
  if (n.version() < 6) return nn::selu(n[0], n.real("alpha", 1.6732), n.real("gamma", 1.0507));
  return nn::selu(n[0], n.real("alpha", 1.67326319217681884765625), n.real("gamma", 1.05070102214813232421875));
}

SDVariable gelu(const ForeignNode& n) {
  return n.choice<Unary>("approximate", {{"none", nn::gelu}, {"tanh", nn::tanhGelu}})(n[0]);
}

SDVariable hardSigmoid(const ForeignNode& n) {
  return nn::hardSigmoid(n[0], n.real("alpha", 0.2), n.real("beta", 0.5));
}

SDVariable shrink(const ForeignNode& n) {
  const SDVariable x = isFloat(n[0].dataType()) ? n[0] : castTo(n[0], DType::f64);
  const double limit = n.real("lambd", 0.5);
  const double bias = n.real("bias", 0);
  return castTo(where(x < -limit, x + bias, where(x <= limit, 0, x - bias)), n[0].dataType());
}

SDVariable hardmax(const SDVariable& x, int64_t axis) {
  return oneHot(argmax(x, axis), sizeAt(x, axis), axis, x.dataType());
}

/// Below opset 13, all axes from `axis` on count as one.
Translator normalizing(SDVariable (*op)(const SDVariable&, int64_t)) {
  return [op](const ForeignNode& n) {
    const SDVariable& x = n[0];
    if (n.version() >= 13) return op(x, n.integer("axis", -1));
    const int64_t axis = n.integer("axis", 1);
    const bool isLast = axis == -1 || (x.hasRank() && normalizeAxis(axis, x.rank()) + 1 == x.getShape().size());
    if (isLast) return op(x, -1);
    const SDVariable sizes = concat({sizesOf(x, 0, axis), prod(sizesOf(x, axis), {0}, KeepDims::yes)}, 0);
    return reshape(op(reshape(x, sizes), -1), shape(x));
  };
}

}  // namespace

void addActivations(Translators& table) {
  table.add("Relu", "relu", nn::relu);
  table.add("LeakyRelu", "", withAlpha(nn::leakyRelu, 0.01));
  table.add("PRelu", "", prelu);
  table.add("ThresholdedRelu", "", withAlpha(nn::thresholdedRelu, 1));
  table.add("Elu", "elu", withAlpha(nn::elu, 1));
  table.add("Selu", "", selu);
  table.add("Celu", "", withAlpha(nn::celu, 1));
  table.add("Gelu", "gelu", gelu);
  table.add("Sigmoid", "sigmoid", nn::sigmoid);
  table.add("HardSigmoid", "", hardSigmoid);
  table.add("Swish", "", withAlpha(nn::swish, 1));
  table.add("HardSwish", "", nn::hardSwish);
  table.add("Mish", "", nn::mish);
  table.add("Softplus", "softplus", nn::softplus);
  table.add("Softsign", "", nn::softsign);
  table.add("Tanh", "tanh", tanh);
  table.add("Shrink", "", shrink);
  table.add("Softmax", "softmax", normalizing(nn::softmax));
  table.add("LogSoftmax", "log_softmax", normalizing(nn::logSoftmax));
  table.add("Hardmax", "argmax", normalizing(hardmax));
}

}  // namespace dodiff::onnx_ops
