#pragma once

// Factorizations of small matrices, each of which takes one lane of the vectors. A matrix gets the same bits whichever
// others are beside it.

#include "ops/linalg/dense/matrix.h"

namespace dodiff::dense {

/// The most rows or columns of any operand.
inline constexpr int64_t kMostSmallSize = 16;
/// The same for the exponential, whose products fill the vectors sooner.
inline constexpr int64_t kMostSmallExponential = 8;

/// As in dense.h.
template <class T>
struct Small {
  using S = const Stack<T>&;
  using Rows = const Stack<int64_t>&;

  static const Small& get();

  void (*cholesky)(S a, S lower);
  void (*choleskyBackward)(S lower, S gradient, S result);
  void (*lu)(S a, S factors, Rows rows);
  void (*luSolve)(S factors, Rows rows, Transposed, S b, S x);
  void (*triangularSolve)(S a, Triangular, Transposed, S b, S x);
  void (*qr)(S a, S q, S r);
  void (*svd)(S a, S u, S s, S v);
  void (*eigh)(S a, S values, S vectors);
  void (*expm)(S a, const Stack<T>* direction, S result);
};

template <>
const Small<float>& Small<float>::get();
template <>
const Small<double>& Small<double>::get();

}  // namespace dodiff::dense
