#pragma once

#include "ops/linalg/dense/matrix.h"

namespace dodiff::dense {

/// The matrix exponential, by scaling and squaring.
template <class T>
struct Exponential {
  static void value(const Stack<T>& a, const Stack<T>& result);
  /// The Fréchet derivative at a. It is exactly linear in the direction, on which no choice depends.
  static void derivative(const Stack<T>& a, const Stack<T>& direction, const Stack<T>& result);
};

extern template struct Exponential<float>;
extern template struct Exponential<double>;

/// A matrix is halved until its norm is at most this. The Taylor series, and its derivative, are then exact to
/// rounding after `termsOfExponential` terms.
inline constexpr double kMostScaledNorm = 0.625;

/// For a type of that many bytes. It is a square.
constexpr int64_t termsOfExponential(size_t bytes) { return bytes == sizeof(double) ? 16 : 9; }

}  // namespace dodiff::dense
