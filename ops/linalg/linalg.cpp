#include <limits>

#include <dodiff/generators.h>
#include <dodiff/indexing.h>
#include <dodiff/linalg.h>
#include <dodiff/matmul.h>
#include <dodiff/slicing.h>

#include "graph/tensor/convert.h"
#include "ops/linalg/matrices.h"
#include "ops/support/family.h"
#include "ops/support/half_precision.h"
#include "ops/support/operands.h"
#include "ops/support/positions.h"
#include "ops/support/registry.h"

namespace dodiff {
namespace {

using linalg::Triangle;

extern const OpDef kCofactors;

/// The sum of g times the cofactors is the sum, over i, of the determinant with row i taken from g. That row no longer
/// depends on x, and the others have the cofactors of that matrix as their gradient. Nothing is divided.
Variables cofactorsGradient(const GradContext& c) {
  const SDVariable isTakenRow = expandDims(diagonalNumbers(c.arg()) == 0, {-1});
  const SDVariable mixed = where(isTakenRow, expandDims(c.grad(), {-3}), expandDims(c.arg(), {-3}));
  return {sum(where(isTakenRow, 0, applyOp(kCofactors, {mixed})), {-3})};
}

/// The gradient of the determinant: the transposed inverse times the determinant, where the inverse exists.
const OpDef kCofactors{
    .name = "cofactors",
    .operands = {Role::data},
    .inferTypes = sameType(Kinds::floating),
    .inferShapes = squareShape,
    .doDiff = cofactorsGradient,
    .eval = [](const EvalContext& c) { forEachMatrix(c, [](auto m) { dense::cofactors(m[0], m[1]); }); },
};

const OpDef kDeterminant{
    .name = "determinant",
    .operands = {Role::data},
    .inferTypes = sameType(Kinds::floating),
    .inferShapes = [](const InferContext& c) { return Shapes{MatrixShape::ofSquare(c).batch}; },
    .doDiff =
        [](const GradContext& c) { return Variables{expandDims(c.grad(), {-2, -1}) * applyOp(kCofactors, {c.arg()})}; },
    .eval = [](const EvalContext& c) { forEachMatrix(c, [](auto m) { dense::determinant(m[0], m[1]); }); },
};

Shapes solveShape(const InferContext& c) {
  const MatrixShape a = MatrixShape::ofSquare(c);
  const MatrixShape b = MatrixShape::of(c, 1);
  const std::optional<Dim> rows = unify(a.rows, b.rows);
  const std::optional<Shape> batch = broadcastShapes(a.batch, b.batch);
  if (!rows || !batch) fail("cannot solve {} for {}: their rows or their batches differ", c.type(0), c.type(1));
  return {MatrixShape{*batch}.with({*rows, b.columns})};
}

const OpDef kSolve{
    .name = "solve",
    .operands = {Role::data, Role::data},
    .inferTypes = sameType(Kinds::floating),
    .inferShapes = solveShape,
    .doDiff =
        [](const GradContext& c) {
          const SDVariable right = linalg::solve(matrixTranspose(c.arg()), c.grad());
          return Variables{-mmul(right, matrixTranspose(c.out())), right};
        },
    .eval = [](const EvalContext& c) { forEachMatrix(c, [](auto m) { dense::solve(m[0], m[1], m[2]); }); },
};

Variables triangularSolveGradients(const GradContext& c) {
  const bool isLower = c.attr<bool>("lower");
  const SDVariable right =
      linalg::triangularSolve(matrixTranspose(c.arg()), c.grad(), isLower ? Triangle::upper : Triangle::lower);
  const SDVariable left = -mmul(right, matrixTranspose(c.out()));
  return {isLower ? linalg::tril(left) : linalg::triu(left), right};
}

const OpDef kTriangularSolve{
    .name = "triangular_solve",
    .operands = {Role::data, Role::data},
    .attributes = {{"lower", true}},
    .inferTypes = sameType(Kinds::floating),
    .inferShapes = solveShape,
    .doDiff = triangularSolveGradients,
    .eval =
        [](const EvalContext& c) {
          const auto solve = c.attr<bool>("lower") ? dense::solveLower : dense::solveUpper;
          forEachMatrix(c, [&](auto m) { solve(m[0], m[1], m[2]); });
        },
};

/// By Golub and Pereyra's formula.
Variables pinvGradient(const GradContext& c) {
  const SDVariable& a = c.arg();
  const SDVariable& p = c.out();
  const SDVariable pt = matrixTranspose(p);
  const SDVariable left = mmul(matrixTranspose(c.grad()), mmul(p, pt));
  const SDVariable right = mmul(mmul(pt, p), matrixTranspose(c.grad()));
  return {left - mmul(a, mmul(p, left)) + right - mmul(mmul(right, p), a) - mmul(mmul(pt, c.grad()), pt)};
}

void evalPinv(const EvalContext& c) {
  const bool isWide = c.input().dataType() == DType::f64;
  const double precision = isWide ? std::numeric_limits<double>::epsilon() : std::numeric_limits<float>::epsilon();
  forEachMatrix(c, [&](auto m) { dense::pseudoInverse(m[0], precision, m[1]); });
}

const OpDef kPinv{
    .name = "pinv",
    .operands = {Role::data},
    .inferTypes = sameType(Kinds::floating),
    .inferShapes =
        [](const InferContext& c) {
          const MatrixShape x = MatrixShape::of(c);
          return Shapes{x.with({x.columns, x.rows})};
        },
    .doDiff = pinvGradient,
    .eval = evalPinv,
};

SDVariable diagonalLength(const SDVariable& x) { return minimum(sizeAt(x, -2), sizeAt(x, -1)); }

}  // namespace

namespace linalg {

SDVariable diag(const SDVariable& x) {
  const SDVariable places = range(sizeAt(x, -1));
  return where(places == expandDims(places, {1}), expandDims(x, {-2}), 0);
}

SDVariable diagPart(const SDVariable& x) {
  const SDVariable elements = reshape(x, joinSizes({sizesOf(x, 0, -2), sizeAt(x, -2) * sizeAt(x, -1)}));
  return gather(elements, range(diagonalLength(x)) * (sizeAt(x, -1) + 1), -1);
}

SDVariable setDiag(const SDVariable& x, const SDVariable& diagonal) {
  const SDVariable length = diagonalLength(x);
  const SDVariable row = reshape(diagonal, joinSizes({sizesOf(diagonal, 0, -1), 1, length}));
  return where(diagonalNumbers(x) == 0, nn::pad(row, {0}, joinSizes({sizeAt(x, -1) - length}), {.axes = {-1}}), x);
}

SDVariable trace(const SDVariable& x) { return sum(diagPart(x), {-1}); }

SDVariable matrixBandPart(const SDVariable& x, int64_t below, int64_t above) {
  const SDVariable upper = below < 0 ? x : triu(x, -below);
  return above < 0 ? upper : tril(upper, above);
}

SDVariable tri(const Operand& rows, const Operand& columns, DType dtype, int64_t diagonal) {
  return tril(fill(joinSizes({rows, columns}), dtype, 1), diagonal);
}

SDVariable cross(const SDVariable& a, const SDVariable& b) {
  return roundedOnce({a, b}, [](auto& a, auto& b) {
    const auto turned = [](const SDVariable& x, const Sizes& order) {
      return gather(reshape(x, joinSizes({sizesOf(x, 0, -1), 3})), constantBeside(x, toTensor(order)), -1);
    };
    return (turned(a, {1, 2, 0}) * turned(b, {2, 0, 1})) - (turned(a, {2, 0, 1}) * turned(b, {1, 2, 0}));
  });
}

SDVariable matrixDeterminant(const SDVariable& x) { return applyOp(kDeterminant, {x}); }

SDVariable logdet(const SDVariable& x) {
  return castTo(sum(log(abs(diagPart(applyAll(kLu, {widened(x)})[0]))), {-1}), x.dataType());
}

SDVariable matrixInverse(const SDVariable& x) { return solve(x, identityLike(x)); }

SDVariable pinv(const SDVariable& x) { return applyOp(kPinv, {x}); }

SDVariable solve(const SDVariable& a, const SDVariable& b) { return applyOp(kSolve, {a, b}); }

SDVariable triangularSolve(const SDVariable& a, const SDVariable& b, Triangle triangle) {
  return applyOp(kTriangularSolve, {a, b}, {{"lower", triangle == Triangle::lower}});
}

SDVariable lstsq(const SDVariable& a, const SDVariable& b, double l2) {
  if (!(l2 >= 0)) fail("lstsq: the weight of the penalty must not be negative, but is {}", l2);
  if (l2 == 0) return roundedOnce({a, b}, [](auto& a, auto& b) { return mmul(pinv(a), b); });
  // The normal equations square the condition number, so they are formed in f64.
  const SDVariable wide = castTo(a, DType::f64);
  const SDVariable gram = mmul(matrixTranspose(wide), wide);
  const SDVariable moments = mmul(matrixTranspose(wide), castTo(b, DType::f64));
  return castTo(solve(gram + (l2 * identityLike(gram)), moments), a.dataType());
}

}  // namespace linalg

void registerLinalg(OpRegistry& registry) {
  registry.add({&kDeterminant, &kCofactors, &kSolve, &kTriangularSolve, &kPinv, &kCholesky, &kLu, &kQr, &kSvd, &kEig});
}

}  // namespace dodiff
