#pragma once

// The Hurwitz zeta function, and the asymptotic series that it shares with the gamma function.

#include <array>

namespace dodiff::special {

/// The Bernoulli numbers B(2), B(4) and so on.
inline constexpr std::array kBernoulli = {1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                          5.0 / 66, -691.0 / 2730, 7.0 / 6,  -3617.0 / 510};

/// From here on, the asymptotic series in those numbers have the precision of f64.
inline constexpr int kAsymptoticStart = 10;

/// The coefficient of 1 / x^(2k + 1) in Stirling's series for log Γ(x).
constexpr double stirlingCoefficient(size_t k) {
  return kBernoulli[k] / static_cast<double>((2 * k + 1) * (2 * k + 2));
}

/// q^s ζ(s, q), the sum of (q / (q + k))^s over k from 0 on, for s > 1 and q > 0.
double scaledZeta(double s, double q);

/// The derivative of the digamma function of an order from 1 on. NaN for any other order.
double polygamma(double order, double x);

}  // namespace dodiff::special
