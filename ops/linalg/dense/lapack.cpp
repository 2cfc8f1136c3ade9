#include "ops/linalg/dense/lapack.h"

#include <algorithm>
#include <climits>
#include <cmath>
#include <complex>
#include <numeric>
#include <tuple>

#include <lapack.h>

#include "graph/support/fail.h"
#include "ops/linalg/dense/blas.h"

/// Calls the routine of that name for the type T.
#define DODIFF_LAPACK(name, ...)            \
  if constexpr (std::is_same_v<T, float>) { \
    LAPACK_s##name(__VA_ARGS__);            \
  } else {                                  \
    LAPACK_d##name(__VA_ARGS__);            \
  }

namespace dodiff::dense {
namespace {

/// A temporary matrix as LAPACK takes it.
template <class T>
struct ColumnMajor {
  ColumnMajor(int64_t height, int64_t width)
      : columns(Scratch<T>::padded(width, height)),
        view(columns.transposed()),
        m(static_cast<int>(height)),
        n(static_cast<int>(width)),
        stride(static_cast<int>(columns.rowStride)) {}

  Scratch<T> columns;
  Matrix<T> view;
  int m;
  int n;
  int stride;
};

/// LAPACK counts in 32 bits, also the elements of its workspace, which has up to four squares of the smaller size.
template <class T>
void checkSize(const Matrix<T>& a) {
  const double k = std::min(a.rows, a.columns);
  if (4 * k * (k + 64) < INT_MAX && std::max(a.rows, a.columns) < INT_MAX - 64) return;
  fail("a matrix of {} by {} is too large for LAPACK's 32-bit sizes", a.rows, a.columns);
}

/// Calls `routine(work, size, info)` to learn how much workspace it wants, and again with that. Returns whether it
/// converged.
template <class T>
bool withWorkspace(const auto& routine) {
  T wanted = 0;
  int size = -1;
  int info = 0;
  routine(&wanted, &size, &info);
  size = static_cast<int>(std::clamp<double>(std::ceil(wanted * (1.0 + kEpsilon<T>)), 1, INT_MAX));
  const Scratch<T> work(size);
  routine(work.data, &size, &info);
  if (info < 0) fail("LAPACK refuses its argument {}", -info);
  return info == 0;
}

template <class T>
void fillWithNan(std::initializer_list<Matrix<T>> results) {
  for (const Matrix<T>& result : results) Blas<T>::fill(result, kNan<T>);
}

/// The sign that makes a vector's element of the largest magnitude positive.
template <class T>
T signOfLargest(const Matrix<T>& x) {
  T most = 0;
  T least = 0;
  for (int64_t i = 0; i < x.rows; ++i) {
    most = std::max(most, x(i));
    least = std::min(least, x(i));
  }
  return most < -least ? -1 : 1;
}

/// Stores a complex vector as two columns, turned so that its element of the largest magnitude is real and positive.
template <class T>
void storeTurned(const auto& element, const Matrix<T>& result) {
  int64_t largest = 0;
  for (int64_t row = 1; row < result.rows; ++row) {
    if (std::norm(element(row)) > std::norm(element(largest))) largest = row;
  }
  const T magnitude = std::abs(element(largest));
  const std::complex<T> turn = std::conj(element(largest)) / magnitude;
  for (int64_t row = 0; row < result.rows; ++row) {
    const std::complex<T> turned = element(row) == element(largest) ? magnitude : element(row) * turn;
    result(row, 0) = turned.real();
    result(row, 1) = turned.imag();
  }
}

/// LAPACK is faster on tall matrices, whose reflections run along its columns.
template <class T>
Matrix<T> tallOf(const Matrix<T>& a) {
  return a.rows >= a.columns ? a : a.transposed();
}

/// `job` is "S" for the vectors too, or "N". Returns whether it succeeded.
template <class T>
bool divideAndConquer(const char* job, const Matrix<T>& tall, T* s, const ColumnMajor<T>& left,
                      const ColumnMajor<T>& rightTransposed) {
  if (!Blas<T>::isFinite(tall)) return false;
  const ColumnMajor<T> x(tall.rows, tall.columns);
  const Scratch<int> integers(8 * tall.columns);
  Blas<T>::copy(tall, x.view);
  return withWorkspace<T>([&](T* work, const int* size, int* info) {
    DODIFF_LAPACK(gesdd, job, &x.m, &x.n, x.view.data, &x.stride, s, left.view.data, &left.stride,
                  rightTransposed.view.data, &rightTransposed.stride, work, size, integers.data, info)
  });
}

/// `job` is "V" to leave the vectors in x, or "N". Returns whether it succeeded.
template <class T>
bool diagonalize(const char* job, const Matrix<T>& a, T* values, const ColumnMajor<T>& x) {
  if (!Blas<T>::isFinite(a)) return false;
  const int integerCount = 3 + (5 * x.n);
  const Scratch<int> integers(integerCount);
  Blas<T>::symmetrize(a, x.columns);
  return withWorkspace<T>([&](T* work, const int* size, int* info) {
    DODIFF_LAPACK(syevd, job, "U", &x.n, x.view.data, &x.stride, values, work, size, integers.data, &integerCount, info)
    // What it asks for has no room to apply the reflections in blocks.
    if (*size < 0) *work += 64 * (x.n + 65);
  });
}

}  // namespace

template <class T>
void Lapack<T>::qr(View a, View q, View r) {
  checkSize(a);
  const ColumnMajor<T> x(a.rows, a.columns);
  const int k = std::min(x.m, x.n);
  const Scratch<T> taus(k);
  Blas<T>::copy(a, x.view);
  withWorkspace<T>([&](T* work, const int* size, int* info) {
    DODIFF_LAPACK(geqrf, &x.m, &x.n, x.view.data, &x.stride, taus.data, work, size, info)
  });
  Blas<T>::copy(x.view.rowRange(0, k), r);
  withWorkspace<T>([&](T* work, const int* size, int* info) {
    DODIFF_LAPACK(orgqr, &x.m, &k, &k, x.view.data, &x.stride, taus.data, work, size, info)
  });
  for (int64_t i = 0; i < k; ++i) {
    std::fill_n(&r(i), i, 0);
    if (r(i, i) >= 0) continue;
    Blas<T>::scale(-1, x.view.column(i));
    Blas<T>::scale(-1, r.block(i, i, 1, r.columns - i));
  }
  Blas<T>::copy(x.view.columnRange(0, k), q);
}

template <class T>
void Lapack<T>::svd(View a, View u, View s, View v) {
  checkSize(a);
  const Matrix<T> tall = tallOf(a);
  const ColumnMajor<T> left(tall.rows, tall.columns);
  const ColumnMajor<T> rightTransposed(tall.columns, tall.columns);
  if (!divideAndConquer("S", tall, s.data, left, rightTransposed)) return fillWithNan({u, s, v});

  const bool isTall = a.rows == tall.rows;
  const Matrix<T> right = rightTransposed.columns;
  const Matrix<T>& ofU = isTall ? left.view : right;
  const Matrix<T>& ofV = isTall ? right : left.view;
  for (int64_t i = 0; i < tall.columns; ++i) {
    const T sign = signOfLargest(ofU.column(i));
    Blas<T>::scale(sign, ofU.column(i));
    Blas<T>::scale(sign, ofV.column(i));
  }
  Blas<T>::copy(ofU, u);
  Blas<T>::copy(ofV, v);
}

template <class T>
void Lapack<T>::singularValues(View a, View s) {
  checkSize(a);
  const ColumnMajor<T> unused(1, 1);
  if (!divideAndConquer("N", tallOf(a), s.data, unused, unused)) fillWithNan({s});
}

template <class T>
void Lapack<T>::eigh(View a, View values, View vectors) {
  checkSize(a);
  const ColumnMajor<T> x(a.rows, a.rows);
  if (!diagonalize("V", a, values.data, x)) return fillWithNan({values, vectors});
  for (int64_t i = 0; i < x.n; ++i) Blas<T>::scale(signOfLargest(x.view.column(i)), x.view.column(i));
  Blas<T>::copy(x.view, vectors);
}

template <class T>
void Lapack<T>::eigenvalues(View a, View values) {
  checkSize(a);
  if (!diagonalize("N", a, values.data, ColumnMajor<T>(a.rows, a.rows))) fillWithNan({values});
}

template <class T>
void Lapack<T>::eig(View a, View values, View vectors) {
  checkSize(a);
  if (!Blas<T>::isFinite(a)) return fillWithNan({values, vectors});
  const ColumnMajor<T> x(a.rows, a.rows);
  const ColumnMajor<T> packed(a.rows, a.rows);
  const Scratch<T> re(a.rows);
  const Scratch<T> im(a.rows);
  Blas<T>::copy(a, x.view);
  const bool hasConverged = withWorkspace<T>([&](T* work, const int* size, int* info) {
    DODIFF_LAPACK(geev, "N", "V", &x.n, x.view.data, &x.stride, re.data, im.data, nullptr, &x.stride, packed.view.data,
                  &packed.stride, work, size, info)
  });
  if (!hasConverged) return fillWithNan({values, vectors});

  const Scratch<int64_t> order(a.rows);
  std::iota(order.data, order.data + a.rows, 0);
  std::ranges::sort(order.data, order.data + a.rows, std::greater{},
                    [&](int64_t i) { return std::tuple(re(i), im(i), -i); });
  for (int64_t place = 0; place < a.rows; ++place) {
    const int64_t i = order(place);
    values(place, 0) = re(i);
    values(place, 1) = im(i);
    // A conjugate pair has two columns: the real and the imaginary part of its first vector.
    const auto element = [&](int64_t row) -> std::complex<T> {
      if (im(i) > 0) return {packed.view(row, i), packed.view(row, i + 1)};
      if (im(i) < 0) return {packed.view(row, i - 1), -packed.view(row, i)};
      return packed.view(row, i);
    };
    storeTurned(element, vectors.columnRange(2 * place, (2 * place) + 2));
  }
}

template struct Lapack<float>;
template struct Lapack<double>;

}  // namespace dodiff::dense
