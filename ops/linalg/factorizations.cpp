#include <algorithm>

#include <dodiff/generators.h>
#include <dodiff/linalg.h>
#include <dodiff/matmul.h>
#include <dodiff/slicing.h>

#include "ops/linalg/dense/dense.h"
#include "ops/linalg/matrices.h"
#include "ops/linalg/repeated_values.h"
#include "ops/support/family.h"
#include "ops/support/positions.h"
#include "ops/support/transform_rules.h"

namespace dodiff {
namespace {

using dense::Dense;
using linalg::Triangle;
using linalg::triangularSolve;
using linalg::tril;
using linalg::triu;

SDVariable t(const SDVariable& x) { return matrixTranspose(x); }

/// x times the inverse of the transpose of a triangular matrix.
SDVariable overTransposed(const SDVariable& x, const SDVariable& divisor, Triangle triangle) {
  return t(triangularSolve(divisor, t(x), triangle));
}

Dim smallerSide(const MatrixShape& x) {
  if (x.rows.isNumber() && x.columns.isNumber()) return std::min(x.rows.number(), x.columns.number());
  return x.rows == x.columns ? x.rows : Dim::unknown();
}

/// The symmetric matrix with the lower triangle of x.
SDVariable mirrored(const SDVariable& x) { return where(diagonalNumbers(x) <= 0, x, t(x)); }

/// The op computes L^-T mirrored(L^T G) L^-1 / 2. In G this is the transpose of the factor's own derivative.
Variables choleskyBackwardGradients(const GradContext& c) {
  const SDVariable& lower = c.arg(0);
  const SDVariable half = triangularSolve(lower, symmetricPart(c.grad()));
  const SDVariable whitened = triangularSolve(lower, t(half));
  const SDVariable turning = where(diagonalNumbers(lower) == 0, whitened * 0.5, tril(whitened));
  return {tril(mmul(tril(c.arg(1)), t(turning)) - (2 * mmul(c.out(), t(half)))), tril(mmul(tril(lower), turning))};
}

linalg::Lu unpacked(const SDVariable& factors, const SDVariable& rows) {
  return {tril(factors, -1) + identityLike(factors), triu(factors), rows};
}

Variables luGradient(const GradContext& c) {
  const auto [lower, upper, rows] = unpacked(c.out(0), c.out(1));
  const SDVariable inner = where(diagonalNumbers(lower) < 0, mmul(t(lower), c.grad()), mmul(c.grad(), t(upper)));
  const SDVariable permuted = overTransposed(solveTransposed(lower, inner, Triangle::lower), upper, Triangle::upper);
  return {mmul(oneHot(rows, sizeAt(rows, -1), -2, permuted.dataType()), permuted)};
}

/// The first k columns of the matrix decide q. The others, if it has more, are only expressed in that basis.
Variables qrGradient(const GradContext& c) {
  const SDVariable& q = c.out(0);
  const SDVariable k = sizesOf(q, -1);
  const auto first = [&](const SDVariable& x) { return stridedSlice(x, {0}, k, {1}, {-1}); };
  const auto others = [&](const SDVariable& x) { return stridedSlice(x, k, {INT64_MAX}, {1}, {-1}); };
  const SDVariable r = first(c.out(1));
  const SDVariable dr = gradientOrZeros(c, 1);
  const SDVariable dq = gradientOrZeros(c, 0) + mmul(others(c.arg()), t(others(dr)));
  const SDVariable inner = mirrored(mmul(r, t(first(dr))) - mmul(t(dq), q));
  return {concat({overTransposed(dq + mmul(q, inner), r, Triangle::upper), mmul(q, others(dr))}, -1)};
}

/// What the gradient `du` of the singular vectors on one side adds, before it is multiplied by those of the other.
SDVariable vectorsTerm(const SDVariable& u, const SDVariable& du, const SDVariable& s) {
  const SDVariable row = expandDims(s, {-2});
  const SDVariable within = mmul(t(u), du);
  // s[j] / (s[j]² - s[i]²) in partial fractions. The second stays for equal values, where it turns u against v.
  const SDVariable overGaps = (reciprocalOrZero(row - t(row)) + reciprocalOrZero(row + t(row))) * 0.5;
  const SDVariable turning = (within - t(within)) * overGaps;
  return mmul(u, turning) + ((du - mmul(u, within)) * reciprocalOrZero(row));
}

/// A matrix that is not square has further singular values of 0, which `s` leaves out.
SDVariable repeatsSingularValue(const SDVariable& x, const SDVariable& s) {
  const SDVariable row = expandDims(s, {-2});
  const SDVariable hasZero = any(isWithinRounding(row, s), {-1}, KeepDims::yes);
  return hasRepeats(row - t(row), s) | (hasZero & (sizeAt(x, -2) != sizeAt(x, -1)));
}

Variables svdGradient(const GradContext& c) {
  const SDVariable& s = c.out(1);
  const SDVariable u = withNanDerivative(c.out(0), c.arg(), repeatsSingularValue(c.arg(), s));
  const SDVariable& v = c.out(2);
  SDVariable left = u * expandDims(gradientOrZeros(c, 1), {-2});
  if (c.grad(0)) left += vectorsTerm(u, c.grad(0), s);
  const SDVariable gradient = mmul(left, t(v));
  return {c.grad(2) ? gradient + mmul(u, t(vectorsTerm(v, c.grad(2), s))) : gradient};
}

}  // namespace

const OpDef kCholesky{
    .name = "cholesky",
    .traits = {.guardsSizes = true},
    .operands = {Role::data},
    .inferTypes = sameType(Kinds::floating),
    .inferShapes = squareShape,
    .doDiff = [](const GradContext& c) { return Variables{applyOp(kCholeskyBackward, {c.out(), c.grad()})}; },
    .batch = batchLeadingAxes,
    .eval = onStacks([]<class T>(const Stacks<T>& m) { Dense<T>::cholesky(m[0], m[1]); }),
};

/// The gradient of `kCholesky`, from the factor and its gradient. Using that both are triangular leaves a sixth of the
/// work.
const OpDef kCholeskyBackward{
    .name = "cholesky_backward",
    .traits = {.guardsSizes = true},
    .operands = {Role::data, Role::data},
    .inferTypes = sameType(Kinds::floating),
    .inferShapes = shapeOfTwoSquares,
    .doDiff = choleskyBackwardGradients,
    .batch = batchByBroadcasting,
    .eval = onStacks([]<class T>(const Stacks<T>& m) { Dense<T>::choleskyBackward(m[0], m[1], m[2]); }),
};

/// Its results are both triangles in one matrix, and the order of the rows.
const OpDef kLu{
    .name = "lu",
    .traits = {.guardsSizes = true},
    .operands = {Role::data},
    .inferTypes = [](const InferContext& c) { return DTypes{checkOperands(c, Kinds::floating), DType::i64}; },
    .inferShapes =
        [](const InferContext& c) {
          const MatrixShape x = MatrixShape::ofSquare(c);
          return Shapes{x.with({x.rows, x.columns}), x.with({x.rows})};
        },
    .doDiff = luGradient,
    .batch = batchLeadingAxes,
    .eval = onStacks([]<class T>(const Stacks<T>& m) { Dense<T>::lu(m[0], m[1], m.indices(2)); }),
};

const OpDef kQr{
    .name = "qr",
    .operands = {Role::data},
    .inferTypes = sameTypes(Kinds::floating, 2),
    .inferShapes =
        [](const InferContext& c) {
          const MatrixShape x = MatrixShape::of(c);
          const Dim k = smallerSide(x);
          return Shapes{x.with({x.rows, k}), x.with({k, x.columns})};
        },
    .doDiff = qrGradient,
    .batch = batchLeadingAxes,
    .eval = onStacks([]<class T>(const Stacks<T>& m) { Dense<T>::qr(m[0], m[1], m[2]); }),
};

const OpDef kSvd{
    .name = "svd",
    .operands = {Role::data},
    .inferTypes = sameTypes(Kinds::floating, 3),
    .inferShapes =
        [](const InferContext& c) {
          const MatrixShape x = MatrixShape::of(c);
          const Dim k = smallerSide(x);
          return Shapes{x.with({x.rows, k}), x.with({k}), x.with({x.columns, k})};
        },
    .doDiff = svdGradient,
    .batch = batchLeadingAxes,
    .eval = onStacks([]<class T>(const Stacks<T>& m) { Dense<T>::svd(m[0], m[1], m[2], m[3]); }),
};

const OpDef kSingularValues{
    .name = "singular_values",
    .operands = {Role::data},
    .inferTypes = sameType(Kinds::floating),
    .inferShapes = [](const InferContext& c) { return Shapes{kSvd.inferShapes(c)[1]}; },
    .eval = onStacks([]<class T>(const Stacks<T>& m) { Dense<T>::singularValues(m[0], m[1]); }),
};

namespace linalg {

SDVariable cholesky(const SDVariable& x) { return applyOp(kCholesky, {x}); }

Lu lu(const SDVariable& x) {
  const Variables results = applyAll(kLu, {x});
  return unpacked(results[0], results[1]);
}

Qr qr(const SDVariable& x) {
  const Variables results = applyAll(kQr, {x});
  return {results[0], results[1]};
}

Svd svd(const SDVariable& x) {
  const Variables results = applyAll(kSvd, {x});
  return {results[0], results[1], results[2]};
}

}  // namespace linalg
}  // namespace dodiff
