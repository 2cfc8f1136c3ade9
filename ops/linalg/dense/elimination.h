#pragma once

// Triangular factors of one matrix. The algorithms recurse on halves, so that nearly all their work is in GEMMs.

#include "ops/linalg/dense/matrix.h"

namespace dodiff::dense {

/// As in dense.h.
template <class T>
struct Elimination {
  using View = const Matrix<T>&;

  static void cholesky(View a, View lower);
  static void choleskyBackward(View lower, View gradient, View result);
  static void lu(View a, View factors, const Matrix<int64_t>& rows);
  static void luSolve(View factors, const Matrix<int64_t>& rows, Transposed transposed, View b, View x);
  static void triangularSolve(View a, Triangular form, Transposed transposed, View b, View x);
  /// For a matrix of any rank. It is not blocked.
  static void cofactors(View a, View result);
};

extern template struct Elimination<float>;
extern template struct Elimination<double>;

}  // namespace dodiff::dense
