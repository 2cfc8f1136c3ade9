#pragma once

#include <dodiff/sdvariable.h>

// Functions of the matrices in the last two axes. The axes before them are a batch, and broadcast. Solvers and
// factorizations work in f64 for f64, and in f32 for other floats. They throw for shapes that do not fit, and never for
// values.

namespace dodiff::linalg {

/// A matrix with the vector in x's last axis on its diagonal, and zeros elsewhere.
DODIFF_API SDVariable diag(const SDVariable& x);
/// The diagonal, as a vector.
DODIFF_API SDVariable diagPart(const SDVariable& x);
/// x with its diagonal replaced.
DODIFF_API SDVariable setDiag(const SDVariable& x, const SDVariable& diagonal);
/// The sum of the diagonal.
DODIFF_API SDVariable trace(const SDVariable& x);
/// Keeps the diagonal, and so many diagonals below and above it; the rest becomes 0. A negative number keeps all.
DODIFF_API SDVariable matrixBandPart(const SDVariable& x, int64_t below, int64_t above);
/// A matrix with ones up to that diagonal, and zeros above it. One of the two sizes must be a variable.
DODIFF_API SDVariable tri(const Operand& rows, const Operand& columns, DType dtype = DType::f32, int64_t diagonal = 0);
/// The cross product of the vectors in the last axis, which has size 3.
DODIFF_API SDVariable cross(const SDVariable& a, const SDVariable& b);

/// Its derivatives of every order are right for singular matrices too.
DODIFF_API SDVariable matrixDeterminant(const SDVariable& x);
/// The logarithm of the determinant's magnitude, without overflow. It is -infinity for a singular matrix.
DODIFF_API SDVariable logdet(const SDVariable& x);
/// All is NaN for a singular matrix. Where rounding hides that it is one, the elements are huge instead.
DODIFF_API SDVariable matrixInverse(const SDVariable& x);
/// The Moore-Penrose inverse of any matrix. Singular values count as 0 if, relative to the largest, they are below
/// the element type's precision times the larger size. The gradient is that among matrices of the same rank.
DODIFF_API SDVariable pinv(const SDVariable& x);

/// The matrix x for which `mmul(a, x)` is b. A singular `a` has the same effect as in `matrixInverse`.
DODIFF_API SDVariable solve(const SDVariable& a, const SDVariable& b);

enum class Triangle : uint8_t { lower, upper };

/// `solve` for a triangular `a`. The elements on the other side of its diagonal are not read.
DODIFF_API SDVariable triangularSolve(const SDVariable& a, const SDVariable& b, Triangle triangle = Triangle::lower);
/// The x that minimizes |a x - b|^2 + l2 |x|^2; of several, the shortest. Throws if `l2` is negative.
DODIFF_API SDVariable lstsq(const SDVariable& a, const SDVariable& b, double l2 = 0);

/// The lower triangular L for which L L^T is the mean of x and its transpose.
/// If that is not positive definite, all of L is NaN.
DODIFF_API SDVariable cholesky(const SDVariable& x);

struct Lu {
  /// With ones on its diagonal.
  SDVariable lower;
  SDVariable upper;
  /// Row i of `mmul(lower, upper)` is row `rows[i]` of the matrix. It is i64.
  SDVariable rows;
};

/// Gaussian elimination of a square matrix, with the largest pivot of each column.
DODIFF_API Lu lu(const SDVariable& x);

/// For a matrix [m, n], with k the smaller of the two.
struct Qr {
  /// [m, k], with orthonormal columns.
  SDVariable q;
  /// [k, n]: upper triangular, with no negative number on its diagonal.
  SDVariable r;
};

/// The gradient needs the first k columns to be independent.
DODIFF_API Qr qr(const SDVariable& x);

/// A matrix [m, n] as u diag(s) v^T, with k the smaller of the two sizes.
struct Svd {
  /// [m, k], with orthonormal columns. In each, the element of the largest magnitude is positive.
  SDVariable u;
  /// [k], from the largest to the smallest.
  SDVariable s;
  /// [n, k], with orthonormal columns.
  SDVariable v;
};

/// All is NaN for a matrix that is not finite. The vectors of equal singular values are not unique; the gradient
/// leaves out how they turn into each other. Second and higher derivatives, also of the values alone, are NaN for a
/// matrix with values that are equal up to rounding, or with a value of 0 if it is not square.
DODIFF_API Svd svd(const SDVariable& x);

/// For a square matrix [n, n]. Both are complex: their last axis holds the real and the imaginary part.
struct Eig {
  /// [n, 2], by falling real part, and then by falling imaginary part.
  SDVariable values;
  /// [n, n, 2], as columns of length 1. In each, the element of the largest magnitude is real and positive.
  SDVariable vectors;
};

/// All is NaN for a matrix that is not finite. The gradient needs independent vectors, and treats equal values as
/// `svd` does.
DODIFF_API Eig eig(const SDVariable& x);

/// For a symmetric matrix [n, n].
struct Eigh {
  /// [n], from the smallest to the largest.
  SDVariable values;
  /// [n, n], with orthonormal columns. In each, the element of the largest magnitude is positive.
  SDVariable vectors;
};

/// The eigenvalues and eigenvectors of the mean of x and its transpose. All is NaN for a matrix that is not finite. The
/// values' gradient is finite where they repeat; that of the vectors treats equal values as `svd` does, and second
/// derivatives are NaN there.
DODIFF_API Eigh eigh(const SDVariable& x);

/// The matrix exponential, I + x + x^2 / 2 + ..., of a square matrix of any norm. All is NaN for a matrix that is not
/// finite. Where the result overflows, its other elements may be NaN.
DODIFF_API SDVariable expm(const SDVariable& x);

}  // namespace dodiff::linalg
