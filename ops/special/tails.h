#pragma once

// The numerics of the incomplete gamma and beta functions. `T` is double, or a dual number of first or second order.

namespace dodiff::special {

/// The probabilities below and above a point. Each has a small relative error, however near 0 it is.
template <class T>
struct Tails {
  T lower;
  T upper;
};

/// Both are NaN outside the domain, as are their derivatives.
template <class T>
Tails<T> gammaTails(const T& a, double x);
template <class T>
Tails<T> betaTails(const T& a, const T& b, double x);

/// The derivatives of the lower tails by x, inside the open domain. NaN elsewhere.
double gammaDensity(double a, double x);
double betaDensity(double a, double b, double x);

}  // namespace dodiff::special
