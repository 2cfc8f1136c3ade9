#pragma once

// The matrix exponential, by scaling and squaring a Taylor series.

#include <array>

#include "ops/linalg/dense/matrix.h"

namespace dodiff::dense {

/// A matrix is halved until its norm is at most this. The series, and its derivative, are then exact to rounding.
inline constexpr double kMostScaledNorm = 0.625;

/// Paterson and Stockmeyer's scheme has so many powers of the matrix, and as many groups of terms.
template <class T>
inline constexpr int64_t kTaylorPowers = sizeof(T) == sizeof(double) ? 4 : 3;

/// From that of the first power on.
template <class T>
inline constexpr auto kTaylorCoefficients = [] {
  std::array<T, kTaylorPowers<T> * kTaylorPowers<T>> all{};
  double factorial = 1;
  for (size_t i = 0; i < all.size(); ++i) all[i] = static_cast<T>(1 / (factorial *= static_cast<double>(i + 1)));
  return all;
}();

/// Overwrites the square at the top of x with its exponential. If another square follows, that is a direction, and gets
/// the Fréchet derivative. No choice depends on the direction, so the derivative is linear in it.
template <class T>
void exponentiate(const Matrix<T>& x);

}  // namespace dodiff::dense
