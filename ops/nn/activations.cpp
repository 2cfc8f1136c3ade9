#include <cmath>
#include <numbers>

#include <dodiff/activations.h>

#include "ops/support/elementwise.h"
#include "ops/support/half_precision.h"
#include "ops/support/known_ops.h"
#include "ops/support/registry.h"
#include "ops/support/transform_rules.h"

namespace dodiff {
namespace {

const OpDef kElu = [] {
  OpDef op = elementwiseOp("elu", sameType(Kinds::floating), [](const GradContext& c) {
    return where(c.arg() >= 0, c.grad(), c.grad() * c.attr<double>("alpha") * exp(c.arg()));
  });
  op.attributes = {{"alpha", 1.0}};
  op.eval = [](const EvalContext& c) {
    mapUnary<Kinds::floating>(c,
                              [alpha = c.attr<double>("alpha")](auto x) { return x >= 0 ? x : alpha * std::expm1(x); });
  };
  return op;
}();

const OpDef kSoftplus = composite(elementwiseOp("softplus", sameType(Kinds::floating),
                                                [](const GradContext& c) { return c.grad() * nn::sigmoid(c.arg()); }),
                                  [](const BuildContext& c) { return nn::relu(c.arg()) + log1p(exp(-abs(c.arg()))); });

SDVariable normalDistribution(const SDVariable& x) { return erf(x * (std::numbers::sqrt2 / 2)) * 0.5 + 0.5; }

SDVariable normalDensity(const SDVariable& x) {
  return exp(square(x) * -0.5) * (std::numbers::inv_sqrtpi / std::numbers::sqrt2);
}

const OpDef kGelu =
    composite(elementwiseOp("gelu", sameType(Kinds::floating),
                            [](const GradContext& c) {
                              return c.grad() * (normalDistribution(c.arg()) + c.arg() * normalDensity(c.arg()));
                            }),
              [](const BuildContext& c) { return c.arg() * normalDistribution(c.arg()); });

/// An op that normalizes each slice along one axis.
OpDef normalizing(std::string name, Gradients gradients, Variables (*decompose)(const BuildContext&)) {
  return {.name = std::move(name),
          .traits = {.guardsSizes = true},
          .operands = {Role::data},
          .attributes = {{"axis", int64_t{-1}}},
          .inferTypes = sameType(Kinds::floating),
          .inferShapes =
              [](const InferContext& c) {
                normalizeAxis(c.attr<int64_t>("axis"), c.rank());
                return sameShape(c);
              },
          .doDiff = gradients,
          .batch = batchAlongAxis,
          .decompose = decompose};
}

SDVariable sliceSums(const NodeContext& c, const SDVariable& x) {
  return sum(x, {c.attr<int64_t>("axis")}, KeepDims::yes);
}

/// The operand less each slice's maximum, whose exponential cannot overflow.
SDVariable shifted(const BuildContext& c) { return c.arg() - max(c.arg(), {c.attr<int64_t>("axis")}, KeepDims::yes); }

}  // namespace

const OpDef kSigmoid = floatUnary(
    "sigmoid", [](double x) { return x < 0 ? std::exp(x) / (1 + std::exp(x)) : 1 / (1 + std::exp(-x)); },
    [](const GradContext& c) { return c.grad() * c.out() * (1 - c.out()); });

const OpDef kSoftmax = normalizing(
    "softmax", [](const GradContext& c) { return Variables{c.out() * (c.grad() - sliceSums(c, c.grad() * c.out()))}; },
    [](const BuildContext& c) {
      const SDVariable weights = exp(shifted(c));
      return Variables{weights * reciprocal(sliceSums(c, weights))};
    });

const OpDef kLogSoftmax = normalizing(
    "log_softmax", [](const GradContext& c) { return Variables{c.grad() - exp(c.out()) * sliceSums(c, c.grad())}; },
    [](const BuildContext& c) {
      const SDVariable x = shifted(c);
      return Variables{x - log(sliceSums(c, exp(x)))};
    });

const OpDef kRelu = unary<Kinds::numeric>(
    "relu", []<class T>(T x) { return kLarger(x, T{0}); },
    [](const GradContext& c) { return where(c.out() <= 0, 0, c.grad()); });

SDVariable nn::relu(const SDVariable& x) { return applyOp(kRelu, {x}); }
SDVariable nn::elu(const SDVariable& x, double alpha) { return applyOp(kElu, {x}, {{"alpha", alpha}}); }
SDVariable nn::sigmoid(const SDVariable& x) { return applyOp(kSigmoid, {x}); }
SDVariable nn::softmax(const SDVariable& x, int64_t axis) { return applyOp(kSoftmax, {x}, {{"axis", axis}}); }
SDVariable nn::logSoftmax(const SDVariable& x, int64_t axis) { return applyOp(kLogSoftmax, {x}, {{"axis", axis}}); }
SDVariable nn::softplus(const SDVariable& x) { return applyOp(kSoftplus, {x}); }
SDVariable nn::gelu(const SDVariable& x) { return applyOp(kGelu, {x}); }

SDVariable nn::leakyRelu(const SDVariable& x, double slope) {
  return roundedOnce({x}, [&](auto& x) { return prelu(x, scalarLike(x, slope)); });
}
SDVariable nn::prelu(const SDVariable& x, const SDVariable& slopes) { return where(x > 0, x, x * slopes); }
SDVariable nn::thresholdedRelu(const SDVariable& x, double threshold) {
  return roundedOnce({x}, [&](auto& x) { return where(x <= threshold, 0, x); });
}
SDVariable nn::selu(const SDVariable& x, double alpha, double scale) {
  return roundedOnce({x}, [&](auto& x) { return scale * where(x > 0, x, alpha * expm1(x)); });
}
SDVariable nn::logSigmoid(const SDVariable& x) { return -softplus(-x); }
SDVariable nn::swish(const SDVariable& x, double beta) {
  return roundedOnce({x}, [&](auto& x) { return x * sigmoid(beta == 1 ? x : x * beta); });
}
SDVariable nn::mish(const SDVariable& x) {
  return roundedOnce({x}, [](auto& x) { return x * tanh(softplus(x)); });
}
SDVariable nn::softsign(const SDVariable& x) {
  return roundedOnce({x}, [](auto& x) { return where(isInf(x), sign(x), x / (abs(x) + 1)); });
}

SDVariable nn::celu(const SDVariable& x, double alpha) {
  return roundedOnce({x}, [&](auto& x) {
    if (alpha == 0) fail("celu of {:?}: alpha must not be 0", x.name());
    return where(x > 0, x, alpha * expm1(x / alpha));
  });
}

SDVariable nn::hardSigmoid(const SDVariable& x, double slope, double offset) {
  return roundedOnce({x}, [&](auto& x) {
    const SDVariable line = x * slope + offset;
    return where(line <= 0, 0, where(line >= 1, 1, line));
  });
}

SDVariable nn::hardSwish(const SDVariable& x) {
  return roundedOnce({x}, [](auto& x) { return where(x <= -3, 0, where(x >= 3, x, x * (x + 3) * (1 / 6.0))); });
}

SDVariable nn::tanhGelu(const SDVariable& x) {
  return roundedOnce({x}, [](auto& x) {
    // (1 + tanh(u)) / 2 is sigmoid(2u). That is 0 or 1 beyond the bounds, where the cube might overflow.
    constexpr double kSlope = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
    const SDVariable bounded = clipByValue(x, -30, 30);
    return x * sigmoid(bounded * (square(bounded) * (kSlope * 0.044715) + kSlope));
  });
}

void registerActivations(OpRegistry& registry) {
  registry.add({&kRelu, &kElu, &kSigmoid, &kSoftplus, &kGelu, &kSoftmax, &kLogSoftmax});
}

}  // namespace dodiff
