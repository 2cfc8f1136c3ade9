#include "ops/linalg/dense/elimination.h"

#include <cmath>
#include <numeric>
#include <utility>

#include "graph/tensor/limits.h"
#include "ops/linalg/dense/blas.h"
#include "ops/linalg/dense/kernels.h"

namespace dodiff::dense {
namespace {

/// Up to this size, plain loops take less time than calls of BLAS.
constexpr int64_t kMostPlainSize = 12;

/// Overwrites a lower triangle with its factor. Returns whether the matrix is positive definite.
template <class T>
bool factorSymmetric(const Matrix<T>& a) {
  if (a.rows > kMostPlainSize) {
    const Quarters parts(a, halfOf(a.rows));
    if (!factorSymmetric(parts.topLeft)) return false;
    Blas<T>::trsm(parts.topLeft, kLower, parts.bottomLeft.transposed());
    Blas<T>::gemmt(-1, parts.bottomLeft, parts.bottomLeft.transposed(), parts.bottomRight);
    return factorSymmetric(parts.bottomRight);
  }
  for (int64_t j = 0; j < a.rows; ++j) {
    for (int64_t i = j; i < a.rows; ++i) {
      const T rest = a(i, j) - std::inner_product(&a(i), &a(i, j), &a(j), T{0});
      if (i == j && !(rest > 0)) return false;
      a(i, j) = i == j ? std::sqrt(rest) : rest / a(j, j);
    }
  }
  return true;
}

/// The steps of `factorSymmetric` in reverse, which take twice as many operations. The lower
/// triangle of g holds the factor's gradient, and all of g gets the symmetric matrix's.
template <class T>
void reverseFactorization(const Matrix<T>& lower, const Matrix<T>& g) {
  if (g.rows > kMostPlainSize) {
    const Quarters factor(lower, halfOf(g.rows));
    const Quarters parts(g, halfOf(g.rows));
    reverseFactorization(factor.bottomRight, parts.bottomRight);
    Blas<T>::gemm(-1, parts.bottomRight, factor.bottomLeft, 0.5, parts.bottomLeft);
    Blas<T>::copy(parts.bottomLeft.transposed(), parts.topRight);
    Blas<T>::trsm(factor.topLeft.transposed(), kUpper, parts.topRight);
    Blas<T>::copy(parts.topRight.transposed(), parts.bottomLeft);
    Blas<T>::gemmt(-2, parts.topRight, factor.bottomLeft, parts.topLeft);
    return reverseFactorization(factor.topLeft, parts.topLeft);
  }
  for (int64_t j = g.rows - 1; j >= 0; --j) {
    for (int64_t i = g.rows - 1; i >= j; --i) {
      T rest = g(i, j) / 2;
      for (int64_t k = j + 1; k < g.rows; ++k) rest -= g(i, k) * lower(k, j);
      g(i, j) = g(j, i) = rest / lower(j, j);
    }
  }
}

/// LU with partial pivoting, in place. Rows are swapped whole, so no step has to catch up on the swaps of another.
template <class T>
class PivotedLu {
 public:
  PivotedLu(const Matrix<T>& a, const Matrix<int64_t>& rows) : a_(a), rows_(rows) {}

  void factorColumns(int64_t begin, int64_t end) const {
    if (end - begin <= kPanelWidth) return factorPanel(begin, end);
    const int64_t half = halfOf(end - begin);
    const int64_t middle = begin + half;
    factorColumns(begin, middle);
    const Matrix<T> upper = a_.block(begin, middle, half, end - middle);
    Blas<T>::trsm(a_.block(begin, begin, half, half), kUnitLower, upper);
    Blas<T>::gemm(-1, a_.block(middle, begin, a_.rows - middle, half), upper, 1,
                  a_.block(middle, middle, a_.rows - middle, end - middle));
    factorColumns(middle, end);
  }

 private:
  static constexpr int64_t kPanelWidth = 32;

  /// Crout's method, on a column-major copy.
  void factorPanel(int64_t begin, int64_t end) const {
    const Kernels<T>& kernels = Kernels<T>::get();
    const Matrix<T> source = a_.block(begin, begin, a_.rows - begin, end - begin);
    const auto columns = Scratch<T>::padded(source.columns, source.rows);
    const Matrix<T> p = columns.transposed();
    kernels.combine(1, source.transposed(), 0, columns);
    for (int64_t j = 0; j < p.columns; ++j) {
      const std::span<T> column(&p(j, j), p.rows - j);
      kernels.addRows(-1, columns.block(0, j, j, p.rows - j), p.block(0, j, j, 1), column.data());
      if (const int64_t pivot = j + kernels.largest(column); pivot != j) {
        for (int64_t i = 0; i < p.columns; ++i) std::swap(p(j, i), p(pivot, i));
        kernels.swap(std::span(&a_(begin + j), a_.columns), &a_(begin + pivot));
        std::swap(rows_(begin + j), rows_(begin + pivot));
      }
      if (column[0] != 0) kernels.divide(column.subspan(1), column[0]);
      // The rows of U go straight to their place, where they have no gaps.
      T* const upper = &source(j, j) + 1;
      const int64_t width = p.columns - j - 1;
      kernels.addRows(-1, source.block(0, j + 1, j, width), p.block(j, 0, 1, j).transposed(), upper);
      for (int64_t i = 0; i < width; ++i) p(j, j + 1 + i) = upper[i];
    }
    kernels.combine(1, p, 0, source);
  }

  Matrix<T> a_;
  Matrix<int64_t> rows_;
};

/// Such a system has no solution, or many, of which none may pass for the only one.
template <class T>
bool hasZeroOnDiagonal(const Matrix<T>& a) {
  for (int64_t i = 0; i < a.rows; ++i) {
    if (a(i, i) == 0) return true;
  }
  return false;
}

template <class T>
void copyRow(const Matrix<T>& from, int64_t fromRow, const Matrix<T>& to, int64_t toRow) {
  if (from.columns > 1) return Blas<T>::copy(from.row(fromRow), to.row(toRow));
  to(toRow) = from(fromRow);
}

template <class T>
std::pair<int64_t, int64_t> positionOfLargest(const Matrix<T>& a) {
  std::pair<int64_t, int64_t> best;
  for (int64_t row = 0; row < a.rows; ++row) {
    const int64_t column = Blas<T>::largest(a.row(row).transposed());
    if (std::abs(a(row, column)) > std::abs(a(best.first, best.second))) best = {row, column};
  }
  return best;
}

/// LU with complete pivoting, in place. Returns the product of all pivots but the last, with the sign of both
/// permutations. If that is 0, the factors are not finished.
template <class T>
double factorCompletely(const Matrix<T>& a, const Matrix<int64_t>& rows, const Matrix<int64_t>& columns) {
  double product = 1;
  for (int64_t j = 0; j + 1 < a.rows && product != 0; ++j) {
    checkCancelled();
    const int64_t rest = a.rows - j - 1;
    const auto [down, right] = positionOfLargest(a.block(j, j, rest + 1, rest + 1));
    Blas<T>::swap(a.row(j), a.row(j + down));
    Blas<T>::swap(a.column(j), a.column(j + right));
    std::swap(rows(j), rows(j + down));
    std::swap(columns(j), columns(j + right));
    if (a(j, j) == 0) return 0;
    product *= (down == 0) == (right == 0) ? a(j, j) : -a(j, j);
    for (int64_t i = j + 1; i < a.rows; ++i) a(i, j) /= a(j, j);
    Blas<T>::gemm(-1, a.block(j + 1, j, rest, 1), a.block(j, j + 1, 1, rest), 1, a.block(j + 1, j + 1, rest, rest));
  }
  return product;
}

}  // namespace

template <class T>
void Elimination<T>::cholesky(View a, View lower) {
  Blas<T>::symmetrize(a, lower);
  if (!factorSymmetric(lower)) Blas<T>::fill(lower, kNan<T>);
}

template <class T>
void Elimination<T>::choleskyBackward(View lower, View gradient, View result) {
  Blas<T>::copy(gradient, result);
  reverseFactorization(lower, result);
}

template <class T>
void Elimination<T>::lu(View a, View factors, const Matrix<int64_t>& rows) {
  Blas<T>::copy(a, factors);
  std::iota(rows.data, rows.data + a.rows, 0);
  PivotedLu(factors, rows).factorColumns(0, a.columns);
}

template <class T>
void Elimination<T>::luSolve(View factors, const Matrix<int64_t>& rows, Transposed transposed, View b, View x) {
  if (hasZeroOnDiagonal(factors)) return Blas<T>::fill(x, kNan<T>);
  if (transposed == Transposed::no) {
    for (int64_t i = 0; i < b.rows; ++i) copyRow(b, rows(i), x, i);
    Blas<T>::trsm(factors, kUnitLower, x);
    return Blas<T>::trsm(factors, kUpper, x);
  }
  const Scratch<T> permuted(b.rows, b.columns);
  Blas<T>::copy(b, permuted);
  Blas<T>::trsm(factors.transposed(), kUpper.transposed(), permuted);
  Blas<T>::trsm(factors.transposed(), kUnitLower.transposed(), permuted);
  for (int64_t i = 0; i < b.rows; ++i) copyRow(permuted, i, x, rows(i));
}

template <class T>
void Elimination<T>::triangularSolve(View a, Triangular form, Transposed transposed, View b, View x) {
  if (hasZeroOnDiagonal(a)) return Blas<T>::fill(x, kNan<T>);
  Blas<T>::copy(b, x);
  transposed == Transposed::no ? Blas<T>::trsm(a, form, x) : Blas<T>::trsm(a.transposed(), form.transposed(), x);
}

/// With complete pivoting, a matrix that lacks one rank has only its last pivot at 0, and the adjugate of the upper
/// triangle needs no division by that one. If it lacks more, all cofactors are 0.
template <class T>
void Elimination<T>::cofactors(View a, View result) {
  if (!Blas<T>::isFinite(a)) return Blas<T>::fill(result, kNan<T>);
  const int64_t n = a.rows;
  const Scratch<T> factors(n, n);
  const Scratch<int64_t> rows(n);
  const Scratch<int64_t> columns(n);
  Blas<T>::copy(a, factors);
  for (int64_t i = 0; i < n; ++i) rows(i) = columns(i) = i;
  const double product = factorCompletely(factors, rows, columns);
  if (product == 0) return Blas<T>::fill(result, 0);

  const Scratch<T> adjugate(n, n);
  Blas<T>::setIdentity(adjugate);
  Blas<T>::trsm(factors, kUnitLower, adjugate);
  Blas<T>::scale(std::exchange(factors(n - 1, n - 1), 1), adjugate.rowRange(0, n - 1));
  Blas<T>::trsm(factors, kUpper, adjugate);
  for (int64_t i = 0; i < n; ++i) {
    for (int64_t j = 0; j < n; ++j) result(rows(j), columns(i)) = static_cast<T>(product * adjugate(i, j));
  }
}

template struct Elimination<float>;
template struct Elimination<double>;

}  // namespace dodiff::dense
