#pragma once

// The arithmetic that the minimizers do between two runs of the graph.

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

namespace dodiff::minimizers {

using Vector = std::vector<double>;

inline double dot(const Vector& a, const Vector& b) {
  return std::transform_reduce(a.begin(), a.end(), b.begin(), 0.0);
}

/// y += factor * x.
inline void addScaled(Vector& y, double factor, const Vector& x) {
  for (size_t i = 0; i < y.size(); ++i) y[i] += factor * x[i];
}

inline Vector difference(Vector a, const Vector& b) {
  addScaled(a, -1, b);
  return a;
}

inline bool allFinite(const Vector& x) {
  return std::ranges::all_of(x, [](double element) { return std::isfinite(element); });
}

/// The largest magnitude. It passes over NaN.
inline double maxNorm(const Vector& x) {
  double largest = 0;
  for (const double element : x) largest = std::max(largest, std::abs(element));
  return largest;
}

/// The Euclidean norm, also where the squares are out of range. It is not finite if an element is not.
inline double norm(const Vector& x) {
  const double largest = maxNorm(x);
  double squares = 0;
  for (const double element : x) {
    const double share = largest > 0 ? element / largest : element;
    squares += share * share;
  }
  return largest * std::sqrt(squares);
}

}  // namespace dodiff::minimizers
