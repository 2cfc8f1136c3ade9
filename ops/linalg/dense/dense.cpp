#include "ops/linalg/dense/dense.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "graph/tensor/limits.h"
#include "ops/linalg/dense/blas.h"
#include "ops/linalg/dense/elimination.h"
#include "ops/linalg/dense/exponential.h"
#include "ops/linalg/dense/lapack.h"
#include "ops/linalg/dense/small.h"

namespace dodiff::dense {
namespace {

template <class T>
bool isSmall(const Stack<T>& a) {
  return std::max(a.rows, a.columns) <= kMostSmallSize;
}

/// Calls `action` with each item's matrices.
void forEachItem(const auto& action, const auto& first, const auto&... others) {
  for (int64_t i = 0; i < first.count; ++i) {
    checkCancelled();
    action(first[i], others[i]...);
  }
}

/// Calls `solve(item, b, x)` for each item. Vectors that share their matrix become the columns of a single b.
template <class T>
void forEachSystem(const Stack<T>& a, const Stack<T>& b, const Stack<T>& x, const auto& solve) {
  const bool isShared = a.items != nullptr && std::count(a.items, a.items + a.count, *a.items) == a.count;
  if (isShared && b.columns == 1 && b.items == nullptr) {
    return solve(0, Matrix<T>::rowMajor(b.data, b.count, b.rows).transposed(),
                 Matrix<T>::rowMajor(x.data, x.count, x.rows).transposed());
  }
  for (int64_t i = 0; i < a.count; ++i) {
    checkCancelled();
    solve(i, b[i], x[i]);
  }
}

/// Temporary results for a group of matrices.
template <class T>
class ScratchStack : public Stack<T> {
 public:
  ScratchStack(int64_t count, int64_t rows, int64_t columns = 1)
      : Stack<T>{nullptr, count, rows, columns}, memory_(count * rows * columns) {
    this->data = memory_.data;
  }

 private:
  Scratch<T> memory_;
};

/// Enough small matrices to fill the vectors, and few enough for their temporaries to stay in the cache.
constexpr int64_t kGroup = 32;

template <class T>
void forEachGroup(const Stack<T>& a, const Stack<T>& result, const auto& action) {
  const int64_t size = isSmall(a) ? kGroup : 1;
  for (int64_t begin = 0; begin < a.count; begin += size) {
    const int64_t end = std::min(begin + size, a.count);
    action(a.range(begin, end), result.range(begin, end));
  }
}

/// It sorts `rows`.
template <class T>
T determinantOf(const Matrix<T>& factors, const Matrix<int64_t>& rows) {
  double product = 1;
  for (int64_t i = 0; i < factors.rows; ++i) {
    product *= factors(i, i);
    for (; rows(i) != i; product = -product) std::swap(rows(i), rows(rows(i)));
  }
  return static_cast<T>(product);
}

template <class T>
bool hasTinyPivot(const Matrix<T>& factors) {
  T least = std::abs(factors(0, 0));
  T most = least;
  for (int64_t i = 1; i < factors.rows; ++i) {
    least = std::min(least, std::abs(factors(i, i)));
    most = std::max(most, std::abs(factors(i, i)));
  }
  return least <= most * std::sqrt(kEpsilon<T>);
}

}  // namespace

template <class T>
void Dense<T>::cholesky(S a, S lower) {
  if (isSmall(a)) return Small<T>::get().cholesky(a, lower);
  forEachItem(Elimination<T>::cholesky, a, lower);
}

template <class T>
void Dense<T>::choleskyBackward(S lower, S gradient, S result) {
  if (isSmall(lower)) return Small<T>::get().choleskyBackward(lower, gradient, result);
  forEachItem(Elimination<T>::choleskyBackward, lower, gradient, result);
}

template <class T>
void Dense<T>::lu(S a, S factors, Rows rows) {
  if (isSmall(a)) return Small<T>::get().lu(a, factors, rows);
  forEachItem(Elimination<T>::lu, a, factors, rows);
}

template <class T>
void Dense<T>::luSolve(S factors, Rows rows, Transposed transposed, S b, S x) {
  if (isSmall(b)) return Small<T>::get().luSolve(factors, rows, transposed, b, x);
  forEachSystem(factors, b, x, [&](int64_t i, const Matrix<T>& known, const Matrix<T>& unknown) {
    Elimination<T>::luSolve(factors[i], rows[i], transposed, known, unknown);
  });
}

template <class T>
void Dense<T>::triangularSolve(S a, Triangular form, Transposed transposed, S b, S x) {
  if (isSmall(b)) return Small<T>::get().triangularSolve(a, form, transposed, b, x);
  forEachSystem(a, b, x, [&](int64_t i, const Matrix<T>& known, const Matrix<T>& unknown) {
    Elimination<T>::triangularSolve(a[i], form, transposed, known, unknown);
  });
}

template <class T>
void Dense<T>::determinant(S a, S result) {
  forEachGroup(a, result, [](S group, S determinants) {
    const ScratchStack<T> factors(group.count, group.rows, group.rows);
    const ScratchStack<int64_t> rows(group.count, group.rows);
    lu(group, factors, rows);
    for (int64_t i = 0; i < group.count; ++i) determinants[i](0) = determinantOf(factors[i], rows[i]);
  });
}

/// The transposed inverse times the determinant, wherever both are well within the range and the precision.
template <class T>
void Dense<T>::cofactors(S a, S result) {
  const int64_t n = a.rows;
  const Scratch<T> identity(n, n);
  Blas<T>::setIdentity(identity);
  forEachGroup(a, result, [&](S group, S results) {
    static constexpr std::array<int64_t, kGroup> kAllTheFirst{};
    const ScratchStack<T> factors(group.count, n, n);
    const ScratchStack<int64_t> rows(group.count, n);
    lu(group, factors, rows);
    luSolve(factors, rows, Transposed::yes, {identity.data, group.count, n, n, kAllTheFirst.data()}, results);
    for (int64_t i = 0; i < group.count; ++i) {
      const T determinant = determinantOf(factors[i], rows[i]);
      bool isRegular = std::isnormal(determinant) && !hasTinyPivot(factors[i]);
      for (T& element : std::span(results[i].data, n * n)) isRegular &= std::isfinite(element *= determinant);
      if (!isRegular) Elimination<T>::cofactors(group[i], results[i]);
    }
  });
}

template <class T>
void Dense<T>::qr(S a, S q, S r) {
  if (isSmall(a)) return Small<T>::get().qr(a, q, r);
  forEachItem(Lapack<T>::qr, a, q, r);
}

template <class T>
void Dense<T>::svd(S a, S u, S s, S v) {
  if (isSmall(a)) return Small<T>::get().svd(a, u, s, v);
  forEachItem(Lapack<T>::svd, a, u, s, v);
}

template <class T>
void Dense<T>::singularValues(S a, S s) {
  if (!isSmall(a)) return forEachItem(Lapack<T>::singularValues, a, s);
  forEachGroup(a, s, [](S group, S values) {
    const ScratchStack<T> u(group.count, group.rows, values.rows);
    const ScratchStack<T> v(group.count, group.columns, values.rows);
    svd(group, u, values, v);
  });
}

template <class T>
void Dense<T>::pseudoInverse(S a, S result) {
  const int64_t k = std::min(a.rows, a.columns);
  const auto invert = [&](const Matrix<T>& u, const Matrix<T>& s, const Matrix<T>& v, const Matrix<T>& inverse) {
    const T negligible = s(0) * kEpsilon<T> * std::max(a.rows, a.columns);
    for (int64_t i = 0; i < k; ++i) s(i) = s(i) > negligible ? 1 / s(i) : 0;
    for (int64_t row = 0; row < v.rows; ++row) {
      for (int64_t i = 0; i < k; ++i) v(row, i) *= s(i);
    }
    Blas<T>::gemm(1, v, u.transposed(), 0, inverse);
  };
  forEachGroup(a, result, [&](S group, S inverses) {
    const ScratchStack<T> u(group.count, a.rows, k);
    const ScratchStack<T> s(group.count, k);
    const ScratchStack<T> v(group.count, a.columns, k);
    svd(group, u, s, v);
    forEachItem(invert, u, s, v, inverses);
  });
}

template <class T>
void Dense<T>::eigh(S a, S values, S vectors) {
  if (isSmall(a)) return Small<T>::get().eigh(a, values, vectors);
  forEachItem(Lapack<T>::eigh, a, values, vectors);
}

template <class T>
void Dense<T>::eigenvalues(S a, S values) {
  if (!isSmall(a)) return forEachItem(Lapack<T>::eigenvalues, a, values);
  forEachGroup(a, values,
               [](S group, S part) { eigh(group, part, ScratchStack<T>(group.count, group.rows, group.rows)); });
}

template <class T>
void Dense<T>::eig(S a, S values, S vectors) {
  forEachItem(Lapack<T>::eig, a, values, vectors);
}

template <class T>
void Dense<T>::expm(S a, const Stack<T>* direction, S result) {
  const int64_t n = a.rows;
  if (n <= kMostSmallExponential) return Small<T>::get().expm(a, direction, result);
  const Scratch<T> x(direction != nullptr ? 2 * n : n, n);
  for (int64_t i = 0; i < a.count; ++i) {
    checkCancelled();
    std::copy_n(a[i].data, n * n, x.data);
    if (direction != nullptr) std::copy_n((*direction)[i].data, n * n, &x(n));
    exponentiate(x);
    std::copy_n(&x(x.rows - n), n * n, result[i].data);
  }
}

template struct Dense<float>;
template struct Dense<double>;

}  // namespace dodiff::dense
