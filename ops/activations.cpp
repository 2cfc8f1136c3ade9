#include <cmath>

#include <dodiff/activations.h>

#include "ops/elementwise.h"
#include "ops/known_ops.h"
#include "ops/registry.h"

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

const OpDef kSigmoid = floatUnary(
    "sigmoid", [](double x) { return x < 0 ? std::exp(x) / (1 + std::exp(x)) : 1 / (1 + std::exp(-x)); },
    [](const GradContext& c) { return c.grad() * c.out() * (1 - c.out()); });

/// An op that normalizes each slice along one axis.
OpDef normalizing(std::string name, Gradients gradients, Variables (*decompose)(const BuildContext&)) {
  return {.name = std::move(name),
          .operands = {Role::data},
          .attributes = {{"axis", int64_t{-1}}},
          .inferTypes = sameType(Kinds::floating),
          .inferShapes =
              [](const InferContext& c) {
                normalizeAxis(c.attr<int64_t>("axis"), c.rank());
                return sameShape(c);
              },
          .doDiff = gradients,
          .decompose = decompose};
}

SDVariable sliceSums(const NodeContext& c, const SDVariable& x) {
  return sum(x, {c.attr<int64_t>("axis")}, KeepDims::yes);
}

/// The operand less each slice's maximum, whose exponential cannot overflow.
SDVariable shifted(const BuildContext& c) { return c.arg() - max(c.arg(), {c.attr<int64_t>("axis")}, KeepDims::yes); }

const OpDef kSoftmax = normalizing(
    "softmax", [](const GradContext& c) { return Variables{c.out() * (c.grad() - sliceSums(c, c.grad() * c.out()))}; },
    [](const BuildContext& c) {
      const SDVariable weights = exp(shifted(c));
      return Variables{weights / sliceSums(c, weights)};
    });

const OpDef kLogSoftmax = normalizing(
    "log_softmax", [](const GradContext& c) { return Variables{c.grad() - exp(c.out()) * sliceSums(c, c.grad())}; },
    [](const BuildContext& c) {
      const SDVariable x = shifted(c);
      return Variables{x - log(sliceSums(c, exp(x)))};
    });

}  // namespace

const OpDef kRelu = unary<Kinds::numeric>(
    "relu", []<class T>(T x) { return kLarger(x, T{0}); },
    [](const GradContext& c) { return where(c.out() <= 0, 0, c.grad()); });

SDVariable nn::relu(const SDVariable& x) { return applyOp(kRelu, {x}); }
SDVariable nn::elu(const SDVariable& x, double alpha) { return applyOp(kElu, {x}, {{"alpha", alpha}}); }
SDVariable nn::sigmoid(const SDVariable& x) { return applyOp(kSigmoid, {x}); }
SDVariable nn::softmax(const SDVariable& x, int64_t axis) { return applyOp(kSoftmax, {x}, {{"axis", axis}}); }
SDVariable nn::logSoftmax(const SDVariable& x, int64_t axis) { return applyOp(kLogSoftmax, {x}, {{"axis", axis}}); }

void registerActivations(OpRegistry& registry) { registry.add({&kRelu, &kElu, &kSigmoid, &kSoftmax, &kLogSoftmax}); }

}  // namespace dodiff
