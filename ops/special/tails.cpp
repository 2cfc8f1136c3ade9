// Each function computes the tail that does not hold the mean, and the other one as its complement. That tail is a
// *kernel*, such as x^a e^-x / Γ(a), times a series or a continued fraction; or times an integral where the shape
// parameters are so large that those would converge slowly. For a shape below 1 that tail may still hold nearly all, so
// a power series gives both.

#include "ops/special/tails.h"

#include <limits>
#include <numbers>
#include <utility>

#include "ops/special/dual.h"
#include "ops/special/zeta.h"

namespace dodiff::special {
namespace {

constexpr double kLargeShape = 500;

bool isShape(double a) { return a > 0 && std::isfinite(a); }

template <class T>
Tails<T> undefinedTails() {
  const T nan = T(1) * std::numeric_limits<double>::quiet_NaN();
  return {nan, nan};
}

/// Also true for NaN, so that every loop ends.
template <class T>
bool isNegligible(const T& term, const T& sum) {
  return !(magnitude(term) > std::abs(primal(sum)) * (std::numeric_limits<double>::epsilon() / 4));
}

/// The sum of `next(1)`, `next(2)` and so on.
template <class T, class Next>
T sumOfSeries(Next next) {
  T sum = 0;
  for (double n = 1;; ++n) {
    const T term = next(n);
    sum = sum + term;
    if (isNegligible(term, sum)) return sum;
  }
}

/// 1 / (first + a1 / (b1 + a2 / (b2 + ...))), where `next(n)` gives an and bn, by Steed's algorithm.
template <class T, class Next>
T continuedFraction(const T& first, const Next& next) {
  T ratio = 1 / first;
  T term = ratio;
  T sum = term;
  for (double n = 1; !isNegligible(term, sum); ++n) {
    const auto [numerator, denominator] = next(n);
    const T carried = numerator * ratio;
    ratio = 1 / (denominator + carried);
    term = -term * (carried * ratio);
    sum = sum + term;
  }
  return sum;
}

/// log Γ(a) less Stirling's approximation, (a - 1/2) log a - a + log(2π) / 2.
template <class T>
T stirlingError(const T& a) {
  T z = a;
  T product = 1;
  while (primal(z) < kAsymptoticStart) product = product * std::exchange(z, z + 1);
  const T inverse = 1 / z;
  T series = 0;
  for (size_t k = kBernoulli.size(); k-- > 0;) series = (series * inverse * inverse) + stirlingCoefficient(k);
  series = series * inverse;
  if (primal(a) >= kAsymptoticStart) return series;
  return series + ((z - 0.5) * log(z)) - ((a - 0.5) * log(a)) - (z - a) - log(product);
}

/// log Γ(q + p) - log Γ(q), which keeps its digits for a small p.
template <class T>
T logPochhammer(T q, const T& p) {
  T productLessOne = 0;
  while (primal(q) < kAsymptoticStart) {
    productLessOne = productLessOne + (p / q * (productLessOne + 1));
    q = q + 1;
  }
  // Horner's rule gives Stirling's series at v, and its divided difference between u and v.
  const T u = 1 / (q + p);
  const T v = 1 / q;
  T series = 0;
  T difference = 0;
  for (size_t k = kBernoulli.size(); k-- > 0;) {
    difference = (difference * u * u) + (series * (u + v));
    series = (series * v * v) + stirlingCoefficient(k);
  }
  const T seriesChange = -p * u * v * ((difference * u) + series);
  return ((q + p - 0.5) * log1p(p / q)) + (p * (log(q) - 1)) + seriesChange - log1p(productLessOne);
}

/// m - a - a log(m / a), which is Loader's deviance, for m = n x = a + excess.
template <class T>
T deviance(const T& a, const T& excess, const T& n, double x) {
  const T relative = excess / a;
  if (primal(relative) < -0.5 || primal(relative) > 1) {
    const T ratio = n / a * x;
    const bool isInRange = primal(ratio) > 1e-100 && primal(ratio) < 1e100;
    return excess - (a * (isInRange ? log(ratio) : log(n) - log(a) + log(x)));
  }
  const T v = relative / (relative + 2);
  T power = 1;
  const T atanhRest = sumOfSeries<T>([&](double k) { return (power = power * v * v) / ((2 * k) + 1); });
  return v * (excess - (2 * (a * atanhRest)));
}

/// The logarithm of x^a e^-x / Γ(a), without the cancellation of its large terms.
template <class T>
T logGammaKernel(const T& a, double x) {
  return (0.5 * log(a / (2 * std::numbers::pi))) - deviance(a, x - a, T(1), x) - stirlingError(a);
}

/// The arguments of the beta function, with y = 1 - x and lambda = a y - b x, which is 0 at the mean.
template <class T>
struct Beta {
  static Beta of(const T& a, const T& b, double x) {
    // The products of lambda cancel, so it is computed as a - (a + b) x, with the error of that sum.
    const double larger = std::max(primal(a), primal(b));
    const double smaller = std::min(primal(a), primal(b));
    const double total = larger + smaller;
    const double lambda = std::fma(-total, x, primal(a)) - ((smaller - (total - larger)) * x);
    return {a, b, x, 1 - x, withPrimal((a * (1 - x)) - (b * x), lambda)};
  }
  /// The arguments at which the two tails trade places.
  Beta mirrored() const { return {b, a, y, x, -lambda}; }

  /// The logarithm of x^a y^b / B(a, b).
  T logKernel() const {
    const T n = a + b;
    const T harmonic = primal(a) < primal(b) ? a * (b / n) : b * (a / n);
    return (0.5 * log(harmonic / (2 * std::numbers::pi))) - deviance(a, -lambda, n, x) - deviance(b, lambda, n, y) +
           stirlingError(n) - stirlingError(a) - stirlingError(b);
  }

  T a;
  T b;
  double x;
  double y;
  T lambda;
};

/// The kernel times what `factor` returns, which is not called if the kernel underflows.
template <class T, class Factor>
T timesKernel(const T& logKernel, const Factor& factor) {
  const T kernel = exp(logKernel);
  return primal(kernel) == 0 ? T(0) : kernel * factor();
}

template <class T>
Tails<T> fromLower(const T& lower) {
  return {lower, 1 - lower};
}

template <class T>
Tails<T> swapped(const Tails<T>& tails) {
  return {tails.upper, tails.lower};
}

/// For a lower tail of exp(logScale) (1 + rest).
template <class T>
Tails<T> fromPowerSeries(const T& logScale, const T& rest) {
  const T scale = exp(logScale);
  return {scale * (rest + 1), -expm1(logScale) - (scale * rest)};
}

struct QuadraturePoint {
  double position;
  double weight;
};

/// The Gauss-Legendre rule on [0, 1]. Its points are the roots of a Legendre polynomial, found by Newton's method.
auto gaussLegendre() {
  constexpr int kPoints = 32;
  std::array<QuadraturePoint, kPoints> rule{};
  for (int i = 0; i < kPoints; ++i) {
    double z = std::cos(std::numbers::pi * (i + 0.75) / (kPoints + 0.5));
    double slope = 0;
    for (int iteration = 0; iteration < 6; ++iteration) {
      double value = 1;
      double before = 0;
      for (int n = 1; n <= kPoints; ++n) {
        before = std::exchange(value, ((2 * n - 1) * z * value - (n - 1) * before) / n);
      }
      slope = kPoints * (before - (z * value)) / ((1 - z) * (1 + z));
      z -= value / slope;
    }
    rule[i] = {(1 - z) / 2, 1 / ((1 - z) * (1 + z) * slope * slope)};
  }
  return rule;
}

/// e^u - 1 - u, for a small u.
double expRest(double u) {
  double term = u;
  return sumOfSeries<double>([&](double n) { return term *= u / (n + 1); });
}

/// The integral of exp(-rate u - bend(u)) over u from 0 on, where bend(u) is about curvature u² / 2.
template <class T, class Bend>
T tailIntegral(const T& rate, double curvature, const Bend& bend) {
  static const auto rule = gaussLegendre();
  constexpr double kLastExponent = 50;
  const double half = primal(rate) / 2;
  const double end = kLastExponent / (half + std::hypot(half, std::sqrt(curvature) * std::sqrt(kLastExponent / 2)));
  T sum = 0;
  for (const auto& [position, weight] : rule)
    sum = sum + (weight * exp(-(rate * (position * end)) - bend(position * end)));
  return sum * end;
}

/// The lower tail over the kernel, by DiDonato and Morris's continued fraction, which takes lambda as it is.
template <class T>
T betaFraction(const Beta<T>& p) {
  return continuedFraction(p.a / (p.a + 1) * (p.lambda + 1), [&](double n) {
    const T middle = p.a + ((2 * n) - 1);
    const T share = (p.b - n) * p.x / middle * n;
    return std::pair((p.a + (n - 1)) / middle * ((p.a + p.b + (n - 1)) * p.x) * share,
                     n + share + ((p.a + n) / (middle + 2) * (p.lambda + (1 + (n * (1 + p.y))))));
  });
}

/// For an x that is not far above the mean.
template <class T>
Tails<T> betaTailsFromBelow(const Beta<T>& p) {
  if (primal(p.a) < 1) {
    T power = 1;
    const T sum = sumOfSeries<T>([&](double n) { return (power = power * ((n - p.b) * p.x / n)) / (p.a + n); });
    return fromPowerSeries((p.a * log(p.x)) + logPochhammer(p.b, p.a) - logPochhammer(T(1), p.a), p.a * sum);
  }
  return fromLower(timesKernel(p.logKernel(), [&] {
    if (std::min(primal(p.a), primal(p.b)) < kLargeShape) return betaFraction(p);
    // u is the distance from the logit of x.
    const T n = p.a + p.b;
    return tailIntegral(p.lambda, primal(n) * p.x * p.y,
                        [&](double u) { return n * log1p((p.y * expRest(p.x * u)) + (p.x * expRest(-p.y * u))); });
  }));
}

}  // namespace

template <class T>
Tails<T> gammaTails(const T& a, double x) {
  if (!isShape(primal(a)) || std::isnan(x) || x < 0) return undefinedTails<T>();
  if (x == 0 || std::isinf(x)) return fromLower(T(x == 0 ? 0 : 1));
  const bool isBelow = x - primal(a) < 1;
  if (isBelow && primal(a) < 1) {
    double power = 1;
    const T sum = sumOfSeries<T>([&](double n) { return (power *= -x / n) / (a + n); });
    return fromPowerSeries((a * log(x)) - logPochhammer(T(1), a), a * sum);
  }
  const Tails<T> tails = fromLower(timesKernel(logGammaKernel(a, x), [&] {
    if (primal(a) >= kLargeShape) {
      // u is the distance from the logarithm of x.
      const double side = isBelow ? -1 : 1;
      return tailIntegral((x - a) * side, x, [&](double u) { return x * expRest(side * u); });
    }
    if (!isBelow) {
      return continuedFraction(x - a + 1, [&](double n) { return std::pair((a - n) * n, x - a + ((2 * n) + 1)); });
    }
    T term = 1;
    return (1 + sumOfSeries<T>([&](double n) { return term = term * (x / (a + n)); })) / a;
  }));
  return isBelow ? tails : swapped(tails);
}

template <class T>
Tails<T> betaTails(const T& a, const T& b, double x) {
  if (!isShape(primal(a)) || !isShape(primal(b)) || std::isnan(x) || x < 0 || x > 1) return undefinedTails<T>();
  if (x == 0 || x == 1) return fromLower(T(x));
  const Beta<T> p = Beta<T>::of(a, b, x);
  return primal(p.lambda) > p.x - p.y ? betaTailsFromBelow(p) : swapped(betaTailsFromBelow(p.mirrored()));
}

double gammaDensity(double a, double x) {
  return isShape(a) && isShape(x) ? exp(logGammaKernel(a, x) - log(x)) : undefinedTails<double>().lower;
}

double betaDensity(double a, double b, double x) {
  if (!isShape(a) || !isShape(b) || std::isnan(x) || x <= 0 || x >= 1) return undefinedTails<double>().lower;
  return exp(Beta<double>::of(a, b, x).logKernel() - log(x) - log1p(-x));
}

using First = Dual<double>;
using Second = Dual<First>;
template Tails<double> gammaTails(const double&, double);
template Tails<First> gammaTails(const First&, double);
template Tails<Second> gammaTails(const Second&, double);
template Tails<double> betaTails(const double&, const double&, double);
template Tails<First> betaTails(const First&, const First&, double);
template Tails<Second> betaTails(const Second&, const Second&, double);

}  // namespace dodiff::special
