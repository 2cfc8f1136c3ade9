#include "ops/linalg/dense/exponential.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <utility>

#include "graph/tensor/limits.h"
#include "ops/linalg/dense/blas.h"

namespace dodiff::dense {
namespace {

// Each matrix of n columns here has n rows of its value, which n rows of its derivative may follow.

/// c = a b + beta c, with the product rule.
template <class T>
void multiplyJets(const Matrix<T>& a, const Matrix<T>& b, T beta, const Matrix<T>& c) {
  const int64_t n = a.columns;
  Blas<T>::gemm(1, a, b.rowRange(0, n), beta, c);
  if (a.rows > n) Blas<T>::gemm(1, a.rowRange(0, n), b.rowRange(n, 2 * n), 1, c.rowRange(n, 2 * n));
}

/// Nothing if the matrix is not finite.
template <class T>
std::optional<int> halvingsOf(const Matrix<T>& a) {
  // The sums of the rows are scaled down, so that they cannot overflow.
  constexpr int kShift = 40;
  constexpr double kScale = 1 / (kMostScaledNorm * (int64_t{1} << kShift));
  double norm = 0;
  for (int64_t row = 0; row < a.rows; ++row) {
    double sum = 0;
    for (int64_t i = 0; i < a.columns; ++i) sum += std::abs(a(row, i)) * kScale;
    if (!std::isfinite(sum)) return std::nullopt;
    norm = std::max(norm, sum);
  }
  return norm == 0 ? 0 : std::max(std::ilogb(norm) + 1 + kShift, 0);
}

/// Overwrites x with the Taylor series of exp(x) - I.
template <class T>
void sumSeries(const Matrix<T>& x) {
  const Scratch<T> powers(kTaylorPowers<T>, x.size());
  const Scratch<T> groups(kTaylorPowers<T>, x.size());
  const auto item = [&](const Matrix<T>& all, int64_t i) { return Matrix<T>::rowMajor(&all(i), x.rows, x.columns); };
  std::copy_n(x.data, x.size(), powers.data);
  for (int64_t i = 1; i < kTaylorPowers<T>; ++i) multiplyJets<T>(item(powers, i - 1), x, 0, item(powers, i));
  auto coefficients = kTaylorCoefficients<T>;
  Blas<T>::gemm(1, Matrix<T>::rowMajor(coefficients.data(), kTaylorPowers<T>, kTaylorPowers<T>), powers, 0, groups);
  for (int64_t i = kTaylorPowers<T> - 1; i > 0; --i) {
    multiplyJets<T>(item(groups, i), item(powers, kTaylorPowers<T> - 1), 1, item(groups, i - 1));
  }
  std::copy_n(groups.data, x.size(), x.data);
}

/// Squares D + F so many times, where D is diagonal and starts as I, and leaves the sum in f.
///
/// Adding 1 to a tiny element of F would round most of it away, and each squaring would double that error. So the slow
/// parts of a stiff matrix keep their digits only if D stays apart. An element of D joins F once their sum has
/// become small, which it would otherwise lose by cancellation.
template <class T>
void squareRepeatedly(const Matrix<T>& f, int times) {
  const int64_t n = f.columns;
  const Scratch<T> d(n);
  const Scratch<T> squared(f.rows, n);
  std::fill_n(d.data, n, 1);
  for (int step = 0; step < times; ++step) {
    checkCancelled();
    for (int64_t i = 0; i < n; ++i) {
      if (std::abs(d(i) + f(i, i)) < T{0.5}) f(i, i) += std::exchange(d(i), 0);
    }
    multiplyJets<T>(f, f, 0, squared);
    for (int64_t row = 0; row < f.rows; ++row) {
      // The direction was not halved along with the matrix, since it might have underflowed.
      const T factor = row < n ? 1 : 0.5;
      const T ofRow = d(row < n ? row : row - n);
      for (int64_t i = 0; i < n; ++i) f(row, i) = factor * (squared(row, i) + ((ofRow + d(i)) * f(row, i)));
    }
  }
  for (int64_t i = 0; i < n; ++i) f(i, i) += d(i);
}

}  // namespace

template <class T>
void exponentiate(const Matrix<T>& x) {
  const Matrix<T> value = x.rowRange(0, x.columns);
  const std::optional<int> halvings = halvingsOf(value);
  if (!halvings) return Blas<T>::fill(x, kNan<T>);
  Blas<T>::scale(std::ldexp(T{1}, -*halvings), value);
  sumSeries(x);
  squareRepeatedly(x, *halvings);
}

template void exponentiate(const Matrix<float>&);
template void exponentiate(const Matrix<double>&);

}  // namespace dodiff::dense
