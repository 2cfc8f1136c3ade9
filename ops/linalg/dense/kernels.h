#pragma once

// The inner loops of blas.h, for one thread. They are compiled for each instruction set.

#include "ops/linalg/dense/matrix.h"

namespace dodiff::dense {

/// c = alpha a b + beta c, for a row-major c. It is not read if beta is 0.
template <class T>
struct Product {
  T alpha;
  Matrix<T> a;
  Matrix<T> b;
  T beta;
  Matrix<T> c;
  /// Elements whose column less their row is more than this are left alone.
  int64_t lastDiagonal = c.columns;
};

/// The most rows that `Kernels::solve` takes.
inline constexpr int64_t kMostRowsOfSolve = 96;

template <class T>
struct Kernels {
  static const Kernels& get();

  void (*multiply)(const Product<T>&);
  /// Overwrites b with the solution of a x = b.
  void (*solve)(const Matrix<T>& a, Triangular, const Matrix<T>& b);
  /// y = alpha x + beta y, for a row-major y. It is not read if beta is 0.
  void (*combine)(T alpha, const Matrix<T>& x, T beta, const Matrix<T>& y);

  // These take a row-major matrix, and vectors without gaps where they take pointers.
  /// y += alpha a x.
  void (*dotRows)(T alpha, const Matrix<T>& a, const T* x, const Matrix<T>& y);
  /// y += alpha a^T x.
  void (*addRows)(T alpha, const Matrix<T>& a, const Matrix<T>& x, T* y);
  /// y += alpha s x, where s is symmetric and a is the last rows of its lower triangle. Its other rows count as 0.
  void (*addSymmetricRows)(T alpha, const Matrix<T>& a, const T* x, T* y);

  /// The first position of the largest magnitude.
  int64_t (*largest)(std::span<const T>);
  void (*divide)(std::span<T>, T divisor);
  void (*swap)(std::span<T>, T* other);
};

template <>
const Kernels<float>& Kernels<float>::get();
template <>
const Kernels<double>& Kernels<double>::get();

}  // namespace dodiff::dense
