#include <dodiff/generators.h>
#include <dodiff/linalg.h>
#include <dodiff/matmul.h>

#include "ops/linalg/dense/dense.h"
#include "ops/linalg/matrices.h"
#include "ops/support/family.h"
#include "ops/support/half_precision.h"
#include "ops/support/operands.h"
#include "ops/support/transform_rules.h"

namespace dodiff {
namespace {

using dense::Dense;

/// The first operand is the matrix, and the last the right-hand side.
Shapes solveShape(const InferContext& c) {
  const size_t last = c.inputCount() - 1;
  const MatrixShape a = MatrixShape::ofSquare(c);
  const MatrixShape b = MatrixShape::of(c, last);
  const std::optional<Dim> rows = unify(a.rows, b.rows);
  const std::optional<Shape> batch = broadcastShapes(a.batch, b.batch);
  if (!rows || !batch) fail("cannot solve {} for {}: their rows or their batches differ", c.type(0), c.type(last));
  return {MatrixShape{*batch}.with({*rows, b.columns})};
}

dense::Transposed transposedOf(const NodeContext& c) { return dense::Transposed{c.attr<bool>("transposed")}; }

/// Only plans have it. Its operands are the results of `kLu`, with the rows as a column, and the right-hand side.
const OpDef kLuSolve{
    .name = "lu_solve",
    .traits = {.guardsSizes = true},
    .operands = {Role::data, Role::selector, Role::data},
    .attributes = {{"transposed", false}},
    .inferTypes = sameType(Kinds::floating),
    .inferShapes = solveShape,
    .eval = onStacks(
        []<class T>(const Stacks<T>& m) { Dense<T>::luSolve(m[0], m.indices(1), transposedOf(*m.node), m[2], m[3]); }),
};

/// The factorization is a node of its own. So it runs once for a solution and its gradient, or for a batch of
/// right-hand sides, and in the prelude if the matrix is a weight.
Variables factorAndSolve(const BuildContext& c) {
  const Variables lu = applyAll(kLu, {c.arg()});
  return {applyOp(kLuSolve, {lu[0], expandDims(lu[1], {-1}), c.arg(1)}, c.attributes())};
}

Variables solveGradients(const GradContext& c) {
  const bool isTransposed = c.attr<bool>("transposed");
  const SDVariable ofB = applyOp(kSolve, {c.arg(), c.grad()}, {{"transposed", !isTransposed}});
  return {isTransposed ? mmul(c.out(), matrixTranspose(-ofB)) : mmul(-ofB, matrixTranspose(c.out())), ofB};
}

Variables triangularSolveGradients(const GradContext& c) {
  const bool isTransposed = c.attr<bool>("transposed");
  const bool isLower = c.attr<bool>("lower");
  const SDVariable ofB =
      applyOp(kTriangularSolve, {c.arg(), c.grad()}, {{"lower", isLower}, {"transposed", !isTransposed}});
  const SDVariable ofA = isTransposed ? mmul(c.out(), matrixTranspose(-ofB)) : mmul(-ofB, matrixTranspose(c.out()));
  return {isLower ? linalg::tril(ofA) : linalg::triu(ofA), ofB};
}

/// The right-hand sides of examples that share their matrix are solved together, as columns of one. The kernel does
/// that without a copy for vectors and a single matrix.
Variables batchSolver(const BatchContext& c) {
  if (c.isBatched(0) || (c.rank(0) == 2 && c.arg(1).getShape().back() == 1)) return batchByBroadcasting(c);
  const SDVariable b = moveAxis(c.arg(1), 0, c.rank(1) - 1);
  const SDVariable x = rebuilt(c, {c.arg(0), reshape(b, joinSizes({sizesOf(b, 0, -2), c.size() * sizeAt(b, -1)}))})[0];
  const SDVariable apart = reshape(x, joinSizes({sizesOf(x, 0, -1), sizesOf(b, -2)}));
  return {moveAxis(apart, std::max(c.rank(0), c.rank(1)) - 1, 0)};
}

/// By Golub and Pereyra's formula.
Variables pinvGradient(const GradContext& c) {
  const SDVariable& a = c.arg();
  const SDVariable& p = c.out();
  const SDVariable pt = matrixTranspose(p);
  const SDVariable left = mmul(matrixTranspose(c.grad()), mmul(p, pt));
  const SDVariable right = mmul(mmul(pt, p), matrixTranspose(c.grad()));
  return {left - mmul(a, mmul(p, left)) + right - mmul(mmul(right, p), a) - mmul(mmul(pt, c.grad()), pt)};
}

}  // namespace

const OpDef kSolve{
    .name = "solve",
    .traits = {.guardsSizes = true},
    .operands = {Role::data, Role::data},
    .attributes = {{"transposed", false}},
    .inferTypes = sameType(Kinds::floating),
    .inferShapes = solveShape,
    .doDiff = solveGradients,
    .batch = batchSolver,
    .decompose = factorAndSolve,
};

/// `lower` is about the matrix as it is stored, before it is transposed.
const OpDef kTriangularSolve{
    .name = "triangular_solve",
    .traits = {.guardsSizes = true},
    .operands = {Role::data, Role::data},
    .attributes = {{"lower", true}, {"transposed", false}},
    .inferTypes = sameType(Kinds::floating),
    .inferShapes = solveShape,
    .doDiff = triangularSolveGradients,
    .batch = batchSolver,
    .eval = onStacks([]<class T>(const Stacks<T>& m) {
      const NodeContext& c = *m.node;
      Dense<T>::triangularSolve(m[0], {c.attr<bool>("lower")}, transposedOf(c), m[1], m[2]);
    }),
};

const OpDef kPinv{
    .name = "pinv",
    .traits = {.guardsSizes = true},
    .operands = {Role::data},
    .inferTypes = sameType(Kinds::floating),
    .inferShapes =
        [](const InferContext& c) {
          const MatrixShape x = MatrixShape::of(c);
          return Shapes{x.with({x.columns, x.rows})};
        },
    .doDiff = pinvGradient,
    .batch = batchLeadingAxes,
    .eval = onStacks([]<class T>(const Stacks<T>& m) { Dense<T>::pseudoInverse(m[0], m[1]); }),
};

SDVariable solveTransposed(const SDVariable& a, const SDVariable& b) {
  return applyOp(kSolve, {a, b}, {{"transposed", true}});
}

SDVariable solveTransposed(const SDVariable& a, const SDVariable& b, linalg::Triangle triangle) {
  return applyOp(kTriangularSolve, {a, b}, {{"lower", triangle == linalg::Triangle::lower}, {"transposed", true}});
}

namespace linalg {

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
}  // namespace dodiff
