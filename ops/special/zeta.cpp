#include "ops/special/zeta.h"

#include <cmath>
#include <limits>

namespace dodiff::special {
namespace {

/// n! ζ(n + 1, q), the magnitude of the polygamma function for q > 0.
double polygammaMagnitude(double n, double q) {
  if (std::isinf(q)) return 0;
  // The power is taken in two halves, since it may leave the range where the result does not.
  const double root = std::pow(q, -n / 2);
  const double factorial = std::tgamma(n + 1);
  const double sum = scaledZeta(n + 1, q) / q;
  if (std::isfinite(factorial)) return factorial * root * root * sum;
  int sign = 0;  // std::lgamma would write it to a global.
  return std::exp(lgamma_r(n + 1, &sign) - (n * std::log(q))) * sum;
}

}  // namespace

double scaledZeta(double s, double q) {
  const auto termAt = [&](double k) { return std::exp(-s * std::log1p(k / q)); };
  double sum = 0;
  int k = 0;
  for (; q + k < kAsymptoticStart + (2 * s); ++k) {
    const double term = termAt(k);
    if (sum + term == sum) break;
    sum += term;
  }
  // The rest, by the Euler-Maclaurin formula.
  const double z = q + k;
  double rest = (z / (s - 1)) + 0.5;
  double factor = s / z / 2;
  for (double order = 2; const double bernoulli : kBernoulli) {
    if (z < s) break;
    rest += bernoulli * factor;
    factor *= (s + order - 1) / z * (s + order) / z / ((order + 1) * (order + 2));
    order += 2;
  }
  return sum + (rest * termAt(k));
}

double polygamma(double order, double x) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
  if (order < 1 || std::fmod(order, 1) != 0 || std::isnan(x) || x == -kInfinity) return kNan;
  const double sign = std::fmod(order, 2) == 1 ? 1 : -1;
  if (x > 0) return sign * polygammaMagnitude(order, x);
  // A pole of odd order has both signs. At 0, the sign of the zero picks one.
  if (x == std::floor(x)) return sign > 0 ? kInfinity : x == 0 ? std::copysign(kInfinity, -x) : kNan;
  // The sum over x + k is that over its positive terms, and over all negative ones but those before x.
  const double positive = polygammaMagnitude(order, x - std::floor(x));
  const double negative = polygammaMagnitude(order, std::ceil(x) - x);
  return (sign * positive) + negative - polygammaMagnitude(order, 1 - x);
}

}  // namespace dodiff::special
