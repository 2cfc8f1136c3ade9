#pragma once

// The factorizations of one matrix that LAPACK computes, on the BLAS of fortran_blas.cpp.

#include "ops/linalg/dense/matrix.h"

namespace dodiff::dense {

/// As in dense.h.
template <class T>
struct Lapack {
  using View = const Matrix<T>&;

  static void qr(View a, View q, View r);
  static void svd(View a, View u, View s, View v);
  static void singularValues(View a, View s);
  static void eigh(View a, View values, View vectors);
  static void eigenvalues(View a, View values);
  static void eig(View a, View values, View vectors);
};

extern template struct Lapack<float>;
extern template struct Lapack<double>;

}  // namespace dodiff::dense
