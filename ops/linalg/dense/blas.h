#pragma once

// What the factorizations need of BLAS, on our threads. Unlike the GEMM of plans, it takes any view of a matrix, in a
// call that needs no preparation, and keeps denormals. A result with a beta of 0 is not read.

#include "ops/linalg/dense/matrix.h"

namespace dodiff::dense {

template <class T>
struct Blas {
  using View = const Matrix<T>&;

  /// c = alpha a b + beta c.
  static void gemm(T alpha, View a, View b, T beta, View c);
  /// Adds alpha a b to the lower triangle of a square, row-major c.
  static void gemmt(T alpha, View a, View b, View c);
  /// y = alpha a x + beta y, for a symmetric, row-major a, of which only the lower triangle is read.
  static void symv(T alpha, View a, View x, T beta, View y);
  /// Overwrites b with the solution of a x = b.
  static void trsm(View a, Triangular form, View b);
  /// b = alpha a b, for a small a. It multiplies by the zeros of the other triangle too.
  static void trmm(T alpha, View a, Triangular form, View b);

  /// y = alpha x + beta y.
  static void axpby(T alpha, View x, T beta, View y);
  static void copy(View from, View to) { axpby(1, from, 0, to); }
  static void scale(T factor, View x);
  static void swap(View x, View y);
  static void fill(View x, T value);
  static void setIdentity(View x);
  /// The lower triangle of the mean of a and its transpose, with zeros above it. Both are row-major.
  static void symmetrize(View a, View lower);

  /// Of a vector, without overflow or underflow on the way.
  static T norm(View x);
  /// The first position of a vector's largest magnitude.
  static int64_t largest(View x);
  static bool isFinite(View x);
};

extern template struct Blas<float>;
extern template struct Blas<double>;

/// How many chunks to cut work into, so that each has `leastWork`. It follows from the thread setting alone.
int chunksFor(double work, double leastWork);

}  // namespace dodiff::dense
