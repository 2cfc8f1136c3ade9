// The routines that LAPACK calls, for the type `Real`. fortran_blas.cpp includes this once for each precision.
// Fortran passes everything by reference, and its matrices are column-major.

using B = Blas<Real>;
using Int = const int&;
using Flag = const char&;
using Scalar = const Real&;

// NOLINTBEGIN(misc-definitions-in-headers)
extern "C" {

void DODIFF_ROUTINE(gemm)(Flag opA, Flag opB, Int m, Int n, Int k, Scalar alpha, Real* a, Int lda, Real* b, Int ldb,
                          Scalar beta, Real* c, Int ldc) {
  B::gemm(alpha, operand(opA, a, m, k, lda), operand(opB, b, k, n, ldb), beta, matrix(c, m, n, ldc));
}

void DODIFF_ROUTINE(trmm)(Flag side, Flag half, Flag op, Flag diagonal, Int m, Int n, Scalar alpha, Real* a, Int lda,
                          Real* b, Int ldb) {
  const Triangular form = formOf(half, op, diagonal);
  if (is(side, 'L')) return B::trmm(alpha, operand(op, a, m, m, lda), form, matrix(b, m, n, ldb));
  B::trmm(alpha, operand(op, a, n, n, lda).transposed(), form.transposed(), matrix(b, m, n, ldb).transposed());
}

void DODIFF_ROUTINE(gemv)(Flag op, Int m, Int n, Scalar alpha, Real* a, Int lda, Real* x, Int incx, Scalar beta,
                          Real* y, Int incy) {
  if (m == 0 || n == 0) return;
  const Matrix<Real> factor = is(op, 'N') ? matrix(a, m, n, lda) : matrix(a, m, n, lda).transposed();
  B::gemm(alpha, factor, vector(x, factor.columns, incx), beta, vector(y, factor.rows, incy));
}

void DODIFF_ROUTINE(trmv)(Flag half, Flag op, Flag diagonal, Int n, Real* a, Int lda, Real* x, Int incx) {
  B::trmm(1, operand(op, a, n, n, lda), formOf(half, op, diagonal), vector(x, n, incx));
}

void DODIFF_ROUTINE(ger)(Int m, Int n, Scalar alpha, Real* x, Int incx, Real* y, Int incy, Real* a, Int lda) {
  B::gemm(alpha, vector(x, m, incx), vector(y, n, incy).transposed(), 1, matrix(a, m, n, lda));
}

// We give LAPACK the upper half of a symmetric matrix, so that is the only one that it asks these three about.

void DODIFF_ROUTINE(syr2k)(Flag /*half*/, Flag op, Int n, Int k, Scalar alpha, Real* a, Int lda, Real* b, Int ldb,
                           Scalar beta, Real* c, Int ldc) {
  for (int i = 0; i < n; ++i) B::scale(beta, matrix(c, i + 1, n, ldc).column(i));
  addSymmetricProducts(alpha, operand(op, a, n, k, lda), operand(op, b, n, k, ldb), matrix(c, n, n, ldc).transposed());
}

void DODIFF_ROUTINE(syr2)(Flag /*half*/, Int n, Scalar alpha, Real* x, Int incx, Real* y, Int incy, Real* a, Int lda) {
  addSymmetricProducts(alpha, vector(x, n, incx), vector(y, n, incy), matrix(a, n, n, lda).transposed());
}

void DODIFF_ROUTINE(symv)(Flag /*half*/, Int n, Scalar alpha, Real* a, Int lda, Real* x, Int incx, Scalar beta, Real* y,
                          Int incy) {
  B::symv(alpha, matrix(a, n, n, lda).transposed(), vector(x, n, incx), beta, vector(y, n, incy));
}

void DODIFF_ROUTINE(axpy)(Int n, Scalar alpha, Real* x, Int incx, Real* y, Int incy) {
  B::axpby(alpha, vector(x, n, incx), 1, vector(y, n, incy));
}

void DODIFF_ROUTINE(copy)(Int n, Real* x, Int incx, Real* y, Int incy) {
  B::copy(vector(x, n, incx), vector(y, n, incy));
}

void DODIFF_ROUTINE(swap)(Int n, Real* x, Int incx, Real* y, Int incy) {
  B::swap(vector(x, n, incx), vector(y, n, incy));
}

void DODIFF_ROUTINE(scal)(Int n, Scalar alpha, Real* x, Int incx) { B::scale(alpha, vector(x, n, incx)); }

void DODIFF_ROUTINE(rot)(Int n, Real* x, Int incx, Real* y, Int incy, Scalar cosine, Scalar sine) {
  rotate(vector(x, n, incx), vector(y, n, incy), cosine, sine);
}

Real DODIFF_ROUTINE(dot)(Int n, Real* x, Int incx, Real* y, Int incy) {
  Real sum = 0;
  B::gemm(1, vector(x, n, incx).transposed(), vector(y, n, incy), 1, vector(&sum, 1, 1));
  return sum;
}

Real DODIFF_ROUTINE(nrm2)(Int n, Real* x, Int incx) { return B::norm(vector(x, n, incx)); }

Real DODIFF_ROUTINE(asum)(Int n, Real* x, Int incx) {
  Real sum = 0;
  for (int i = 0; i < n; ++i) sum += std::abs(vector(x, n, incx)(i));
  return sum;
}

int DODIFF_INDEX_ROUTINE(amax)(Int n, Real* x, Int incx) { return n < 1 ? 0 : 1 + B::largest(vector(x, n, incx)); }

void DODIFF_ROUTINE(laed4)(Int k, Int root, const Real* poles, const Real* z, Real* gaps, Scalar rho, Real* value,
                           int& info);

/// This one is LAPACK's, but OpenBLAS has put one that uses its threads in its place. It merges two halves in the
/// divide-and-conquer method for eigenvalues.
void DODIFF_ROUTINE(laed3)(Int k, Int n, Int n1, Real* values, Real* q, Int ldq, Scalar rho, const Real* poles,
                           Real* halves, const int* order, const int* counts, const Real* z, Real* /*work*/,
                           int& info) {
  const auto gaps = Scratch<Real>::padded(k, k);
  std::atomic<int> failure = 0;
  parallelForRanges(k, int64_t{16} * k * k, [&](int64_t begin, int64_t end) {
    for (int64_t root = begin; root < end; ++root) {
      int status = 0;
      DODIFF_ROUTINE(laed4)(k, root + 1, poles, z, &gaps(root), rho, values + root, status);
      if (status != 0) failure = status;
    }
  });
  info = failure;
  // For up to two poles, those calls give the vectors themselves.
  if (k > 2) turnGapsIntoVectors<Real>(gaps, poles, z);
  const auto vectors = Scratch<Real>::padded(k, k);
  for (int root = 0; root < k; ++root) {
    for (int i = 0; i < k; ++i) vectors(root, i) = gaps(root, order[i] - 1);
  }
  // The halves' vectors come in three groups, which have elements in the top half, in both, and in the bottom half.
  const int inTop = counts[0] + counts[1];
  const int inBottom = counts[1] + counts[2];
  B::gemm(1, matrix(halves, n1, inTop, n1), vectors.columnRange(0, inTop).transposed(), 0, matrix(q, n1, k, ldq));
  B::gemm(1, matrix(halves + (int64_t{n1} * inTop), n - n1, inBottom, n - n1),
          vectors.columnRange(counts[0], counts[0] + inBottom).transposed(), 0, matrix(q + n1, n - n1, k, ldq));
}

}  // extern "C"
// NOLINTEND(misc-definitions-in-headers)
