// Products, solvers and factorizations of matrices.

#include <dodiff/control_flow.h>
#include <dodiff/generators.h>
#include <dodiff/indexing.h>
#include <dodiff/linalg.h>
#include <dodiff/matmul.h>
#include <dodiff/slicing.h>
#include <dodiff/statistics.h>

#include "ops/formats/tensorflow/translators/families.h"
#include "ops/linalg/matrices.h"
#include "ops/support/family.h"
#include "ops/support/operands.h"
#include "ops/support/positions.h"
#include "ops/support/require.h"

namespace dodiff::tensorflow {
namespace {

/// The two attributes tell whether the operands are transposed.
SDVariable productIn(N n, DType dtype, std::string_view first, std::string_view second) {
  const auto operand = [&](size_t i, std::string_view name) {
    return castTo(n.flag(name) ? matrixTranspose(n[i]) : n[i], dtype);
  };
  return mmul(operand(0, first), operand(1, second));
}

SDVariable productOfSparse(N n) {
  n.ignore("a_is_sparse");
  n.ignore("b_is_sparse");
  return productIn(n, DType::f32, "transpose_a", "transpose_b");
}

/// A token that fails if the matrix with these packed LU factors is singular.
SDVariable isInvertible(V factors) { return assertAll(linalg::diagPart(factors) != 0, "the matrix is not invertible"); }

Variables luFactors(N n) {
  const Variables lu = applyAll(kLu, {n[0]});
  const SDVariable token = isInvertible(lu[0]);
  return {guarded(lu[0], token), guarded(narrowed(n, "output_idx_type", lu[1]), token)};
}

/// The check shares its factorization with the solver.
SDVariable solvedFor(N n, V b) {
  const SDVariable x = n.flag("adjoint") ? solveTransposed(n[0], b) : linalg::solve(n[0], b);
  return guarded(x, isInvertible(applyAll(kLu, {n[0]})[0]));
}

SDVariable solvedTriangular(N n) {
  const auto triangle = n.flag("lower", true) ? linalg::Triangle::lower : linalg::Triangle::upper;
  return n.flag("adjoint") ? solveTransposed(n[0], n[1], triangle) : linalg::triangularSolve(n[0], n[1], triangle);
}

/// The identity matrix of that size, with the type and the batch of x.
SDVariable identitiesBeside(V x, V count) {
  return broadcastTo(eye(count, count, x.dataType()), joinSizes({sizesOf(x, 0, -2), count, count}));
}

/// Only the fast method has a penalty. That is a further equation for each unknown, which asks it to be 0.
SDVariable leastSquares(N n) {
  n.ignoreInput(2);
  if (!n.flag("fast", true)) return linalg::lstsq(n[0], n[1]);
  const SDVariable unknowns = sizeAt(n[0], -1);
  const SDVariable penalty = identitiesBeside(n[0], unknowns) * castTo(sqrt(withoutGradient(n[2])), n[0].dataType());
  return linalg::lstsq(concat({n[0], penalty}, -2), nn::pad(n[1], {0}, joinSizes({unknowns}), {.axes = {-2}}));
}

Variables signAndLogOfDeterminant(N n) {
  const Variables lu = applyAll(kLu, {withoutGradient(n[0])});
  const SDVariable isInversion = (expandDims(lu[1], {-1}) > expandDims(lu[1], {-2})) & (diagonalNumbers(n[0]) > 0);
  const SDVariable pivotsSign = prod(sign(linalg::diagPart(lu[0])), {-1});
  return {where(floorMod(countNonZero(isInversion, {-2, -1}), 2) == 0, pivotsSign, -pivotsSign), linalg::logdet(n[0])};
}

/// The symmetric matrix with the lower triangle of x.
SDVariable fromLowerTriangle(V x) { return where(diagonalNumbers(x) <= 0, x, matrixTranspose(x)); }

/// In TensorFlow both triangles share the gradient, though one is not read.
SDVariable choleskyFactor(N n) { return linalg::cholesky(withGradientOf(fromLowerTriangle(n[0]), n[0])); }

Variables symmetricEigen(N n) {
  const linalg::Eigh found = linalg::eigh(fromLowerTriangle(n[0]));
  return n.flag("compute_v", true) ? Variables{found.values, found.vectors} : Variables{found.values};
}

/// x after the Householder reflections that make its first `count` columns upper triangular. As in Eigen, each takes
/// the diagonal element to the opposite sign, and is left out if there is nothing to clear.
SDVariable triangularized(V x, V count) {
  const SDVariable rows = expandDims(iota(sizeAt(x, -2)), {1});
  const ScanBody reflect = [&](const Variables& states, const Variables& items) {
    const SDVariable column = expandDims(gather(states[0], items[0], -1), {-1});
    const SDVariable below = where(rows > items[0], column, 0);
    const SDVariable length = norm2(where(rows >= items[0], column, 0), {-2}, KeepDims::yes);
    const SDVariable normal = where(rows == items[0], column + where(column >= 0, length, -length), below);
    const SDVariable factor = where(any(below, {-2}, KeepDims::yes), 2 / squaredNorm(normal, {-2}, KeepDims::yes), 0);
    const SDVariable reflected = states[0] - (factor * normal * mmul(matrixTranspose(normal), states[0]));
    return ScanResult{{reshape(reflected, shape(states[0]))}, {}};
  };
  return scan({withoutGradient(x)}, {iota(count)}, reflect).states[0];
}

/// The orthonormal columns, and further ones that make a square matrix of them.
SDVariable completedBasis(V columns) {
  const SDVariable all = sizeAt(columns, -2);
  const SDVariable count = sizeAt(columns, -1);
  if (columns.hasRank() && columns.getShape().back() == columns.getShape()[columns.rank() - 2]) return columns;
  const SDVariable reflected = triangularized(concat({columns, identitiesBeside(columns, all)}, -1), count);
  const SDVariable rest =
      stridedSlice(reflected, joinSizes({count, count}), joinSizes({all, count + all}), {1, 1}, {-2, -1});
  return reshape(concat({columns, matrixTranspose(rest)}, -1), joinSizes({sizesOf(columns, 0, -1), all}));
}

/// The reflections for q are those for the matrix, so they tell the signs that TensorFlow's factors have.
Variables qrFactors(N n) {
  const linalg::Qr found = linalg::qr(n[0]);
  const SDVariable count = sizeAt(found.q, -1);
  const SDVariable signs = sign(linalg::diagPart(triangularized(found.q, count)));
  const SDVariable q = reshape(found.q * expandDims(signs, {-2}), shape(found.q));
  const SDVariable r = reshape(found.r * expandDims(signs, {-1}), shape(found.r));
  if (!n.flag("full_matrices")) return {q, r};
  return {completedBasis(q), nn::pad(r, {0}, joinSizes({sizeAt(q, -2) - count}), {.axes = {-2}})};
}

Variables svdFactors(N n) {
  const linalg::Svd found = linalg::svd(n[0]);
  const bool isFull = n.flag("full_matrices");
  if (!n.flag("compute_uv", true)) return {found.s};
  return {found.s, isFull ? completedBasis(found.u) : found.u, isFull ? completedBasis(found.v) : found.v};
}

}  // namespace

void addLinalg(Translators& table) {
  table.add("MatMul", "mmul", [](N n) { return productIn(n, n[0].dataType(), "transpose_a", "transpose_b"); });
  table.add("SparseMatMul", "mmul", productOfSparse);
  for (const char* name : {"BatchMatMul", "BatchMatMulV2", "BatchMatMulV3"}) {
    table.add(name, "mmul", [](N n) { return productIn(n, typeIn(n, "Tout", n[0].dataType()), "adj_x", "adj_y"); });
  }
  table.add("Einsum", "mmul", [](N n) { return einsum(n.attr<std::string>("equation"), n.inputs()); });
  table.add("Cross", "", [](N n) { return linalg::cross(n[0], n[1]); });

  table.add("MatrixDeterminant", "determinant", linalg::matrixDeterminant);
  table.add("LogMatrixDeterminant", "logdet", signAndLogOfDeterminant);
  table.add("MatrixInverse", "solve", [](N n) { return solvedFor(n, identityLike(n[0])); });
  table.add("MatrixSolve", "solve", [](N n) { return solvedFor(n, n[1]); });
  table.add("MatrixTriangularSolve", "triangular_solve", solvedTriangular);
  table.add("MatrixSolveLs", "pinv", leastSquares);
  table.add("Cholesky", "cholesky", choleskyFactor);
  table.add("Lu", "lu", luFactors);
  table.add("Qr", "qr", qrFactors);
  table.add("Svd", "svd", svdFactors);
  table.add("SelfAdjointEigV2", "eigh", symmetricEigen);
}

}  // namespace dodiff::tensorflow
