#pragma once

// The numerical work of the linear algebra ops, on one matrix at a time. Only its source file sees Eigen.

#include <cstdint>

namespace dodiff::dense {

/// In row-major order. A vector is one column, and so is a number.
struct Matrix {
  double* data;
  int64_t rows;
  int64_t columns;
};

// The operands come first, and are only read. The results have their sizes.
void determinant(Matrix a, Matrix result);
void cofactors(Matrix a, Matrix result);
void solve(Matrix a, Matrix b, Matrix result);
void solveLower(Matrix a, Matrix b, Matrix result);
void solveUpper(Matrix a, Matrix b, Matrix result);
/// Singular values count as 0 up to the largest, times `precision`, times the larger size.
void pseudoInverse(Matrix a, double precision, Matrix result);
void cholesky(Matrix a, Matrix lower);
/// Both triangles go into `factors`, without the ones on the lower one's diagonal.
void lu(Matrix a, Matrix factors, Matrix rows);
void qr(Matrix a, Matrix q, Matrix r);
void svd(Matrix a, Matrix u, Matrix s, Matrix v);
/// A complex number takes two columns.
void eig(Matrix a, Matrix values, Matrix vectors);

}  // namespace dodiff::dense
