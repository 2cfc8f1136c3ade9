#pragma once

// Dual numbers, which differentiate a series or a continued fraction while it is summed.

#include <algorithm>
#include <cmath>

namespace dodiff::special {

/// A value and its derivative along one direction. A `Dual<Dual<double>>` holds a second derivative.
template <class T>
struct Dual {
  Dual(double constant) : value(constant), slope(0) {}  // Implicit, so that formulas can mix the two.
  Dual(T value, T slope) : value(value), slope(slope) {}

  friend Dual operator-(const Dual& a) { return {-a.value, -a.slope}; }
  friend Dual operator+(const Dual& a, const Dual& b) { return {a.value + b.value, a.slope + b.slope}; }
  friend Dual operator-(const Dual& a, const Dual& b) { return {a.value - b.value, a.slope - b.slope}; }
  friend Dual operator*(const Dual& a, const Dual& b) {
    return {a.value * b.value, (a.slope * b.value) + (a.value * b.slope)};
  }
  friend Dual operator/(const Dual& a, const Dual& b) {
    const T quotient = a.value / b.value;
    return {quotient, (a.slope - (quotient * b.slope)) / b.value};
  }

  T value;
  T slope;
};

using std::exp;
using std::expm1;
using std::log;
using std::log1p;

template <class T>
Dual<T> exp(const Dual<T>& x) {
  const T power = exp(x.value);
  return {power, x.slope * power};
}

template <class T>
Dual<T> expm1(const Dual<T>& x) {
  return {expm1(x.value), x.slope * exp(x.value)};
}

template <class T>
Dual<T> log(const Dual<T>& x) {
  return {log(x.value), x.slope / x.value};
}

template <class T>
Dual<T> log1p(const Dual<T>& x) {
  return {log1p(x.value), x.slope / (x.value + 1)};
}

/// The number without its derivatives.
inline double primal(double x) { return x; }
template <class T>
double primal(const Dual<T>& x) {
  return primal(x.value);
}

/// The derivatives of x, with another value.
inline double withPrimal(double /*x*/, double value) { return value; }
template <class T>
Dual<T> withPrimal(const Dual<T>& x, double value) {
  return {withPrimal(x.value, value), x.slope};
}

/// The largest magnitude of the value and its derivatives. A series may end while that of its derivative goes on.
inline double magnitude(double x) { return std::abs(x); }
template <class T>
double magnitude(const Dual<T>& x) {
  return std::max(magnitude(x.value), magnitude(x.slope));
}

}  // namespace dodiff::special
