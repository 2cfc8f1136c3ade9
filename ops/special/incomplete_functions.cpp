// The incomplete gamma and beta functions. Their operands are the shape parameters, and then x.
//
// The derivative by x is a density, whose own derivatives have closed forms. Those by the shape parameters have none.
// They are nodes of the same op, whose attribute `derivatives` lists the operands that it is differentiated by.

#include <dodiff/special.h>

#include "graph/graph.h"
#include "graph/support/lists.h"
#include "ops/special/dual.h"
#include "ops/special/ops.h"
#include "ops/special/tails.h"
#include "ops/support/elementwise.h"

namespace dodiff {
namespace {

constexpr size_t kMaxShapeDerivatives = 2;

using Numbers = std::span<const double>;

/// Sets each result element to the formula of the operands' elements, computed in f64.
void mapInF64(const EvalContext& c, absl::FunctionRef<double(Numbers)> formula) {
  dispatch<Kinds::floating>(c.input().dataType(), [&]<class T>() {
    const auto operands = mapped(c.inputs(), [](const Tensor& input) { return input.values<T>().data(); });
    T* out = c.output().mutableValues<T>().data();
    std::vector<double> numbers(operands.size());
    forEachBroadcastRow(c, [&](const Row& row) {
      for (int64_t i = 0; i < row.length; ++i) {
        for (size_t k = 0; k < operands.size(); ++k) numbers[k] = operands[k][row.at(k, i)];
        out[row.at(operands.size(), i)] = static_cast<T>(formula(numbers));
      }
    });
  });
}

OpDef densityOp(std::string name, size_t arity, double (*formula)(Numbers), Gradients gradients) {
  OpDef op = elementwiseOp(std::move(name), arity, sameType(Kinds::floating), gradients);
  op.eval = [formula](const EvalContext& c) { mapInF64(c, formula); };
  return op;
}

const OpDef kGammaDensity = densityOp(
    "gamma_density", 2, [](Numbers n) { return special::gammaDensity(n[0], n[1]); },
    [](const GradContext& c) {
      const SDVariable& a = c.arg(0);
      const SDVariable& x = c.arg(1);
      const SDVariable scaled = c.grad() * c.out();
      return Variables{scaled * (log(x) - digamma(a)), scaled * (a - x - 1) / x};
    });

const OpDef kBetaDensity = densityOp(
    "beta_density", 3, [](Numbers n) { return special::betaDensity(n[0], n[1], n[2]); },
    [](const GradContext& c) {
      const SDVariable& a = c.arg(0);
      const SDVariable& b = c.arg(1);
      const SDVariable& x = c.arg(2);
      const SDVariable scaled = c.grad() * c.out();
      const SDVariable both = digamma(a + b);
      return Variables{scaled * (log(x) - digamma(a) + both), scaled * (log1p(-x) - digamma(b) + both),
                       scaled * (a - 1) / x - scaled * (b - 1) / (1 - x)};
    });

// At the ends of the domain those rules would multiply 0 by infinity, so the textbook formulas serve there.

SDVariable gammaDensity(const Variables& operands) {
  const SDVariable& a = operands[0];
  const SDVariable& x = operands[1];
  const SDVariable atZero = pow(x, a - 1) * exp(-x - lgamma(a));
  const SDVariable inside = applyOp(kGammaDensity, operands);
  return where((a > 0) & (x == 0), atZero, where((a > 0) & (x > 0) & isInf(x), 0, inside));
}

SDVariable betaDensity(const Variables& operands) {
  const SDVariable& a = operands[0];
  const SDVariable& b = operands[1];
  const SDVariable& x = operands[2];
  const SDVariable powers = pow(x, a - 1) * pow(1 - x, b - 1);
  // A power of that degree vanishes with its first derivatives, also where the normalization overflows.
  const SDVariable isFlat = where(x == 0, a, b) > 3;
  const SDVariable normalization = exp(lgamma(a + b) - lgamma(a) - lgamma(b));
  const SDVariable atEnds = powers * where(isFlat & isInf(normalization), 1, normalization);
  return where((a > 0) & (b > 0) & ((x == 0) | (x == 1)), atEnds, applyOp(kBetaDensity, operands));
}

using Density = SDVariable (*)(const Variables&);

const Sizes& shapeDerivatives(const NodeContext& c) { return c.attr<Sizes>("derivatives"); }

DTypes tailTypes(const InferContext& c) {
  const Sizes& derivatives = shapeDerivatives(c);
  if (derivatives.size() > kMaxShapeDerivatives) {
    fail("it has only {} derivatives by its shape parameters", kMaxShapeDerivatives);
  }
  for (const int64_t operand : derivatives) {
    if (operand < 0 || std::cmp_greater_equal(operand, c.inputCount() - 1))
      fail("operand {} is no shape parameter", operand);
  }
  return {checkOperands(c, Kinds::floating)};
}

/// The derivative of the node by x: the density, differentiated by the same shape parameters.
SDVariable slopeAlongX(const GradContext& c, Density density) {
  const Sizes& derivatives = shapeDerivatives(c);
  if (derivatives.empty()) return density(c.args());
  // Each element gets parameters of its own, so that a backward pass gives its own derivative.
  const Variables operands = mapped(c.args(), [&](const SDVariable& x) { return broadcastTo(x, shape(c.out())); });
  SDVariable slope = density(operands);
  for (const int64_t operand : derivatives) slope = c.pullBack({slope}, {onesLike(slope)}, {operands[operand]})[0];
  return slope;
}

Variables tailGradients(const GradContext& c, Density density) {
  Variables gradients(c.inputCount());
  const size_t last = c.inputCount() - 1;
  for (size_t i = 0; i < last; ++i) {
    if (!c.needs(i)) continue;
    Sizes derivatives = joined(shapeDerivatives(c), Sizes{static_cast<int64_t>(i)});
    std::ranges::sort(derivatives);
    gradients[i] = c.grad() * applyOp(*c.node().op, c.args(), {{"derivatives", derivatives}});
  }
  if (c.needs(last)) gradients[last] = c.grad() * slopeAlongX(c, density);
  return gradients;
}

/// `tail(parameter, x)` gets a function that gives each shape parameter as a number, or as a dual number.
template <class Tail>
double differentiatedTail(const Tail& tail, const Sizes& derivatives, Numbers n) {
  using First = special::Dual<double>;
  using Second = special::Dual<First>;
  const auto seed = [&](size_t order, int64_t operand) { return derivatives[order] == operand ? 1.0 : 0.0; };
  if (derivatives.empty()) return tail([&](int i) { return n[i]; }, n.back());
  if (derivatives.size() == 1) return tail([&](int i) { return First(n[i], seed(0, i)); }, n.back()).slope;
  return tail([&](int i) { return Second(First(n[i], seed(0, i)), seed(1, i)); }, n.back()).slope.slope;
}

template <class Tail>
OpDef tailOp(std::string name, size_t arity, Tail tail, Density density) {
  OpDef op = elementwiseOp(std::move(name), arity, tailTypes,
                           [density](const GradContext& c) { return tailGradients(c, density); });
  op.attributes = {{"derivatives", Sizes{}}};
  op.eval = [tail](const EvalContext& c) {
    const Sizes& derivatives = shapeDerivatives(c);
    mapInF64(c, [&](Numbers n) { return differentiatedTail(tail, derivatives, n); });
  };
  return op;
}

const OpDef kIgamma = tailOp(
    "igamma", 2, [](auto parameter, double x) { return special::gammaTails(parameter(0), x).lower; }, gammaDensity);

const OpDef kIgammac = tailOp(
    "igammac", 2, [](auto parameter, double x) { return special::gammaTails(parameter(0), x).upper; },
    [](const Variables& operands) { return -gammaDensity(operands); });

const OpDef kBetainc = tailOp(
    "betainc", 3, [](auto parameter, double x) { return special::betaTails(parameter(0), parameter(1), x).lower; },
    betaDensity);

}  // namespace

SDVariable igamma(const Operand& a, const Operand& x) { return applyBinary(kIgamma, a, x); }
SDVariable igammac(const Operand& a, const Operand& x) { return applyBinary(kIgammac, a, x); }

SDVariable betainc(const Operand& a, const Operand& b, const Operand& x) {
  return applyOp(kBetainc, withContext([] { return "betainc"; }, [&] { return toVariables({a, b, x}); }));
}

void registerIncompleteFunctions(OpRegistry& registry) {
  registry.add({&kIgamma, &kIgammac, &kBetainc, &kGammaDensity, &kBetaDensity});
}

}  // namespace dodiff
