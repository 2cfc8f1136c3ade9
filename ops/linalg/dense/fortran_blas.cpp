// We link LAPACK from OpenBLAS's static library, and define here all that it calls. So the linker takes none of
// OpenBLAS's own code: neither its pool of threads nor its 25 MB of kernels. The library exports none of these names,
// and a host can have any BLAS beside them.

#include <algorithm>
#include <atomic>
#include <cmath>

#include "graph/threads/parallel.h"
#include "ops/linalg/dense/blas.h"

namespace dodiff::dense {
namespace {

/// Fortran's flags are letters of either case.
bool is(char flag, char capital) { return flag == capital || flag == capital - 'A' + 'a'; }

template <class T>
Matrix<T> matrix(T* data, int rows, int columns, int stride) {
  return {data, rows, columns, 1, stride};
}

/// A matrix that has these sizes once it is transposed as `op` says.
template <class T>
Matrix<T> operand(char op, T* data, int rows, int columns, int stride) {
  return is(op, 'N') ? matrix(data, rows, columns, stride) : Matrix<T>{data, rows, columns, stride, 1};
}

template <class T>
Matrix<T> vector(T* data, int64_t size, int stride) {
  return {stride < 0 ? data + ((1 - size) * stride) : data, std::max<int64_t>(size, 0), 1, stride, 1};
}

Triangular formOf(char half, char op, char diagonal) { return {is(half, 'L') == is(op, 'N'), is(diagonal, 'U')}; }

/// Adds alpha (a b^T + b a^T) to the lower triangle of c, in one pass over it.
template <class T>
void addSymmetricProducts(T alpha, const Matrix<T>& a, const Matrix<T>& b, const Matrix<T>& c) {
  const int64_t k = a.columns;
  const auto aba = Scratch<T>::padded(3 * k, a.rows);
  for (int64_t i = 0; i < 3; ++i) Blas<T>::copy((i == 1 ? b : a).transposed(), aba.rowRange(i * k, (i + 1) * k));
  Blas<T>::gemmt(alpha, aba.rowRange(0, 2 * k).transposed(), aba.rowRange(k, 3 * k), c);
}

template <class T>
void rotate(Matrix<T> x, Matrix<T> y, T cosine, T sine) {
  for (int64_t i = 0; i < x.rows; ++i) {
    const T old = x(i);
    x(i) = (cosine * old) + (sine * y(i));
    y(i) = (cosine * y(i)) - (sine * old);
  }
}

/// Row j holds each pole less root j of the secular equation, and gets that root's eigenvector. As Gu and Eisenstat
/// showed, the vectors are orthogonal if z is replaced by the vector for which the computed roots are exact.
template <class T>
void turnGapsIntoVectors(const Matrix<T>& gaps, const T* poles, const T* z) {
  const int64_t k = gaps.rows;
  const Scratch<T> exact(k);
  parallelForRanges(k, 2 * k * k, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) exact(i) = gaps(i, i);
    for (int64_t root = 0; root < k; ++root) {
      for (int64_t i = begin; i < end; ++i) {
        if (i != root) exact(i) *= gaps(root, i) / (poles[i] - poles[root]);
      }
    }
    for (int64_t i = begin; i < end; ++i) exact(i) = std::copysign(std::sqrt(-exact(i)), z[i]);
  });
  parallelForRanges(k, 2 * k * k, [&](int64_t begin, int64_t end) {
    for (int64_t root = begin; root < end; ++root) {
      const Matrix<T> column = gaps.row(root).transposed();
      for (int64_t i = 0; i < k; ++i) column(i) = exact(i) / column(i);
      Blas<T>::scale(1 / Blas<T>::norm(column), column);
    }
  });
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-duplicate-include)

namespace in_f32 {
using Real = float;
#define DODIFF_ROUTINE(name) s##name##_
#define DODIFF_INDEX_ROUTINE(name) is##name##_
#include "ops/linalg/dense/fortran_blas-inl.h"
#undef DODIFF_ROUTINE
#undef DODIFF_INDEX_ROUTINE
}  // namespace in_f32

namespace in_f64 {
using Real = double;
#define DODIFF_ROUTINE(name) d##name##_
#define DODIFF_INDEX_ROUTINE(name) id##name##_
#include "ops/linalg/dense/fortran_blas-inl.h"
#undef DODIFF_ROUTINE
#undef DODIFF_INDEX_ROUTINE
}  // namespace in_f64

extern "C" {

/// LAPACK's own would print and exit. The routine that calls it also returns the failure.
void xerbla_(const char* /*routine*/, const int& /*argument*/, size_t /*length*/) {}

/// Fortran's `//`, which is all that LAPACK needs of that language's runtime library.
void _gfortran_concat_string(size_t size, char* result, size_t firstSize, const char* first, size_t secondSize,
                             const char* second) {
  for (size_t i = 0; i < size; ++i) {
    result[i] = i < firstSize ? first[i] : i - firstSize < secondSize ? second[i - firstSize] : ' ';
  }
}

}  // extern "C"

// NOLINTEND(readability-identifier-naming, readability-duplicate-include)

}  // namespace dodiff::dense
