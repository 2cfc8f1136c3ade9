#pragma once

// The numerical work of the linear algebra ops, in the operands' own type. Small matrices go to small.h. The others are
// factored one by one: by elimination.h, or by LAPACK where the method iterates or uses reflections.

#include "ops/linalg/dense/matrix.h"

namespace dodiff::dense {

/// The operands come first, and are only read. All stacks of a call have the same count.
template <class T>
struct Dense {
  using S = const Stack<T>&;
  using Rows = const Stack<int64_t>&;

  static void cholesky(S a, S lower);
  /// The gradient of the symmetric matrix, from that of its factor. Only the lower triangles are read.
  static void choleskyBackward(S lower, S gradient, S result);
  /// Both triangles go into `factors`, without the ones on the lower one's diagonal.
  static void lu(S a, S factors, Rows rows);
  static void luSolve(S factors, Rows rows, Transposed transposed, S b, S x);
  static void triangularSolve(S a, Triangular form, Transposed transposed, S b, S x);
  static void determinant(S a, S result);
  static void cofactors(S a, S result);

  static void qr(S a, S q, S r);
  static void svd(S a, S u, S s, S v);
  static void singularValues(S a, S s);
  static void pseudoInverse(S a, S result);
  static void eigh(S a, S values, S vectors);
  static void eigenvalues(S a, S values);
  /// A complex number takes two columns.
  static void eig(S a, S values, S vectors);

  /// With a direction, the derivative in it.
  static void expm(S a, const Stack<T>* direction, S result);
};

extern template struct Dense<float>;
extern template struct Dense<double>;

}  // namespace dodiff::dense
