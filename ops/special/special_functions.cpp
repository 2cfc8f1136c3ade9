// The gamma function's logarithm with its derivatives, and the inverse error function. All but the higher polygamma
// functions are formulas of other elementwise ops, so they fuse and export. f32 takes fewer terms than f64.

#include <cmath>
#include <limits>
#include <numbers>

#include <dodiff/special.h>

#include "ops/special/ops.h"
#include "ops/special/zeta.h"
#include "ops/support/elementwise.h"

namespace dodiff {
namespace {

using std::numbers::pi;
using Coefficients = std::vector<double>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

/// How much work a type's precision takes.
struct Terms {
  /// From where on the asymptotic series serve, and how many terms they have.
  int start;
  size_t asymptotic;
  /// Of the Taylor series of lgamma around 2.
  size_t taylor;
  /// How often erfinv refines its estimate.
  int refinements;
};

Terms termsFor(const SDVariable& x) {
  return x.dataType() == DType::f64 ? Terms{special::kAsymptoticStart, special::kBernoulli.size(), 27, 2}
                                    : Terms{5, 4, 12, 1};
}

/// By Horner's rule. The constant term comes first.
SDVariable polynomial(const SDVariable& x, const Coefficients& coefficients) {
  SDVariable total = scalarLike(x, coefficients.back());
  for (size_t k = coefficients.size() - 1; k-- > 0;) total = total * x + coefficients[k];
  return total;
}

/// sin(πx), but for its sign. Taking the integer off first keeps the digits near the zeros.
SDVariable sinOfFraction(const SDVariable& x) { return sin(pi * (x - round(x))); }

/// log Γ(2 + r) for r from -1/2 to 1/2.
SDVariable lgammaAroundTwo(const SDVariable& r) {
  Coefficients series = {1 - std::numbers::egamma};
  while (series.size() < termsFor(r).taylor) {
    const auto k = static_cast<double>(series.size() + 1);
    series.push_back(special::scaledZeta(k, 2) * std::pow(-0.5, k) / k);
  }
  return r * polynomial(r, series);
}

/// For x from -1/2 on. Below the range of Stirling's series, the recurrence moves x to 2, so that the zeros at 1 and 2
/// keep their digits.
SDVariable lgammaWithoutReflection(const SDVariable& x) {
  const Terms terms = termsFor(x);
  const SDVariable whole = round(x);
  const SDVariable r = x - whole;
  SDVariable product = where(whole == 0, abs(x) * (x + 1), where(whole == 1, x, 1));
  for (int k = 2; k < terms.start; ++k) product *= where(whole > k, r + k, 1);
  const SDVariable isLarge = x > terms.start;
  const SDVariable logarithm = log(where(isLarge, x, product));

  Coefficients stirling;
  for (size_t k = 0; k < terms.asymptotic; ++k) stirling.push_back(special::stirlingCoefficient(k));
  const SDVariable inverse = 1 / x;
  const SDVariable rest = inverse * polynomial(square(inverse), stirling) + (std::log(2 * pi) - 1) / 2;
  return where(isLarge, (x - 0.5) * (logarithm - 1) + rest,
               lgammaAroundTwo(r) + where(whole < 2, -logarithm, logarithm));
}

SDVariable lgammaFormula(const BuildContext& c) {
  const SDVariable& x = c.arg();
  const SDVariable isReflected = x < -0.5;
  const SDVariable direct = lgammaWithoutReflection(where(isReflected, -x, x));
  const SDVariable reflected = -log(abs(sinOfFraction(x) * x) * std::numbers::inv_pi) - direct;
  return where(isReflected, where(x == round(x), kInfinity, reflected), direct);
}

/// For x from 0 on. It is ψ(x) - ψ(root), with x - root taken out of each term, so that the zero keeps its digits.
SDVariable digammaWithoutReflection(const SDVariable& x) {
  constexpr double kRoot = 1.4616321449683622;
  constexpr double kRootRest = 9.549995429965697e-17;
  const Terms terms = termsFor(x);
  const double rounded = x.dataType() == DType::f64 ? kRoot : static_cast<float>(kRoot);
  const SDVariable distance = (x - rounded) - (kRoot - rounded + kRootRest);

  // The series of log z - ψ(z) in 1 / z, and its divided difference between 1 / z and that of the root.
  Coefficients series = {0.5};
  for (size_t k = 0; k < terms.asymptotic; ++k) {
    series.insert(series.end(), {special::kBernoulli[k] / static_cast<double>(2 * k + 2), 0});
  }
  series.pop_back();
  const double rootInverse = 1 / (kRoot + terms.start);
  for (size_t k = series.size() - 1; k-- > 0;) series[k] += series[k + 1] * rootInverse;

  const SDVariable inverse = 1 / (x + terms.start);
  SDVariable slope = polynomial(inverse, series) * inverse * rootInverse;
  for (int k = terms.start - 1; k >= 0; --k) slope += 1 / (kRoot + k) / (x + k);
  return where(x == kInfinity, x, distance * slope + log1p(distance * rootInverse));
}

SDVariable digammaFormula(const BuildContext& c) {
  const SDVariable& x = c.arg();
  const SDVariable direct = digammaWithoutReflection(where(x < 0, 1 - x, x));
  const SDVariable r = x - round(x);
  const SDVariable reflected = direct - pi * sin(pi * (0.5 - abs(r))) / sinOfFraction(x);
  return where((r == 0) & (x <= 0), where(x == 0, -1 / x, kNan), where(x < 0, reflected, direct));
}

SDVariable trigammaFormula(const BuildContext& c) {
  const Terms terms = termsFor(c.arg());
  const SDVariable x = where(c.arg() < 0, 1 - c.arg(), c.arg());
  const SDVariable inverse = 1 / (x + terms.start);
  const Coefficients series(special::kBernoulli.begin(), special::kBernoulli.begin() + terms.asymptotic);
  SDVariable total = inverse * (1 + inverse * (0.5 + inverse * polynomial(square(inverse), series)));
  for (int k = terms.start - 1; k >= 0; --k) total += 1 / square(x + k);
  return where(c.arg() < 0, square(pi / sinOfFraction(c.arg())) - total, total);
}

/// Winitzki's estimate, which is good to 0.2%, refined by the Taylor series of the inverse to the third order.
SDVariable erfinvFormula(const BuildContext& c) {
  constexpr double kShape = 0.147;
  const SDVariable x = abs(c.arg());
  const SDVariable w = -log1p(-square(x)) / kShape;
  const SDVariable b = 2 / (pi * kShape) - w * (kShape / 2);
  SDVariable y = sqrt(w / (sqrt(square(b) + w) + b));
  for (int step = 0; step < termsFor(x).refinements; ++step) {
    const SDVariable residual = where(x < 0.5, x - erf(y), erfc(y) - (1 - x));
    const SDVariable u = residual * exp(square(y)) * (0.5 / std::numbers::inv_sqrtpi);
    y += u * (1 + u * (y + u * (square(y) * (4.0 / 3) + 1.0 / 3)));
  }
  return sign(c.arg()) * where(x == 1, kInfinity, y);
}

OpDef fromFormula(std::string name, SDVariable (*formula)(const BuildContext&), UnaryGradient gradient) {
  return composite(elementwiseOp(std::move(name), sameType(Kinds::floating), gradient), formula);
}

const OpDef kLgamma =
    fromFormula("lgamma", lgammaFormula, [](const GradContext& c) { return c.grad() * digamma(c.arg()); });

const OpDef kDigamma =
    fromFormula("digamma", digammaFormula, [](const GradContext& c) { return c.grad() * polygamma(1, c.arg()); });

const OpDef kTrigamma =
    fromFormula("trigamma", trigammaFormula, [](const GradContext& c) { return c.grad() * polygamma(2, c.arg()); });

/// For orders from 1 on.
const OpDef kPolygamma = binary<Kinds::floating>(
    "polygamma", [](double order, double x) { return special::polygamma(order, x); },
    [](const GradContext& c) { return Variables{{}, c.grad() * applyOp(kPolygamma, {c.arg(0) + 1, c.arg(1)})}; });

const OpDef kErfinv = fromFormula("erfinv", erfinvFormula, [](const GradContext& c) {
  return c.grad() * (0.5 / std::numbers::inv_sqrtpi) * exp(square(c.out()));
});

}  // namespace

SDVariable lgamma(const SDVariable& x) { return applyOp(kLgamma, {x}); }
SDVariable digamma(const SDVariable& x) { return applyOp(kDigamma, {x}); }
SDVariable erfinv(const SDVariable& x) { return applyOp(kErfinv, {x}); }

SDVariable polygamma(const Operand& order, const SDVariable& x) {
  if (const auto* orders = std::get_if<SDVariable>(&order.content())) {
    const SDVariable higher =
        applyOp(kPolygamma, {isInteger(orders->dataType()) ? castTo(*orders, x.dataType()) : *orders, x});
    return where(*orders == 0, digamma(x), higher);
  }
  const double number = std::visit(
      [](const auto& n) {
        if constexpr (std::is_arithmetic_v<std::decay_t<decltype(n)>>) return static_cast<double>(n);
        return kNan;
      },
      order.content());
  if (number < 0 || std::fmod(number, 1) != 0) {
    fail("polygamma: the order must be a whole number from 0 on, but is {}", number);
  }
  return number == 0 ? digamma(x) : number == 1 ? applyOp(kTrigamma, {x}) : applyBinary(kPolygamma, order, x);
}

void registerSpecialFunctions(OpRegistry& registry) {
  registry.add({&kLgamma, &kDigamma, &kTrigamma, &kPolygamma, &kErfinv});
}

}  // namespace dodiff
