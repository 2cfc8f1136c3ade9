#include <dodiff/generators.h>
#include <dodiff/indexing.h>
#include <dodiff/linalg.h>
#include <dodiff/matmul.h>
#include <dodiff/slicing.h>

#include "graph/tensor/convert.h"
#include "ops/linalg/dense/dense.h"
#include "ops/linalg/matrices.h"
#include "ops/support/family.h"
#include "ops/support/half_precision.h"
#include "ops/support/operands.h"
#include "ops/support/positions.h"
#include "ops/support/registry.h"
#include "ops/support/transform_rules.h"

namespace dodiff {
namespace {

using dense::Dense;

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
    .traits = {.guardsSizes = true},
    .operands = {Role::data},
    .inferTypes = sameType(Kinds::floating),
    .inferShapes = squareShape,
    .doDiff = cofactorsGradient,
    .batch = batchLeadingAxes,
    .eval = onStacks([]<class T>(const Stacks<T>& m) { Dense<T>::cofactors(m[0], m[1]); }),
};

Shapes shapeOfBatch(const InferContext& c) { return {MatrixShape::ofSquare(c).batch}; }

const OpDef kDeterminant{
    .name = "determinant",
    .traits = {.guardsSizes = true},
    .operands = {Role::data},
    .inferTypes = sameType(Kinds::floating),
    .inferShapes = shapeOfBatch,
    .doDiff =
        [](const GradContext& c) { return Variables{expandDims(c.grad(), {-2, -1}) * applyOp(kCofactors, {c.arg()})}; },
    .batch = batchLeadingAxes,
    .eval = onStacks([]<class T>(const Stacks<T>& m) { Dense<T>::determinant(m[0], m[1]); }),
};

/// As an op it has a gradient that is far cheaper than that of its formula.
const OpDef kLogdet{
    .name = "logdet",
    .traits = {.guardsSizes = true},
    .operands = {Role::data},
    .inferTypes = sameType(Kinds::floating),
    .inferShapes = shapeOfBatch,
    .doDiff =
        [](const GradContext& c) {
          return Variables{expandDims(c.grad(), {-2, -1}) * solveTransposed(c.arg(), identityLike(c.arg()))};
        },
    .batch = batchLeadingAxes,
    .decompose =
        [](const BuildContext& c) {
          return Variables{sum(log(abs(linalg::diagPart(applyAll(kLu, {c.arg()})[0]))), {-1})};
        },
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

SDVariable logdet(const SDVariable& x) { return applyOp(kLogdet, {x}); }

}  // namespace linalg

void registerLinalg(OpRegistry& registry) {
  registry.add({&kDeterminant, &kCofactors, &kLogdet, &kSolve, &kTriangularSolve, &kPinv, &kCholesky,
                &kCholeskyBackward, &kLu, &kQr, &kSvd, &kEig, &kEigh, &kExpm, &kExpmFrechet});
}

}  // namespace dodiff
