#include <dodiff/generators.h>
#include <dodiff/linalg.h>
#include <dodiff/matmul.h>
#include <dodiff/ordering.h>
#include <dodiff/slicing.h>

#include "ops/linalg/dense/dense.h"
#include "ops/linalg/matrices.h"
#include "ops/linalg/repeated_values.h"
#include "ops/support/family.h"
#include "ops/support/operands.h"
#include "ops/support/transform_rules.h"

namespace dodiff {
namespace {

using dense::Dense;

struct Complex {
  static Complex of(const SDVariable& pairs) { return {component(pairs, 0), component(pairs, 1)}; }

  Complex adjoint() const { return {matrixTranspose(re), -matrixTranspose(im)}; }
  SDVariable taxicabNorm() const { return abs(re) + abs(im); }

  SDVariable re;
  SDVariable im;
};

Complex product(const Complex& a, const Complex& b) {
  return {mmul(a.re, b.re) - mmul(a.im, b.im), mmul(a.re, b.im) + mmul(a.im, b.re)};
}

/// The real part of the solution, from a real system of twice the size.
SDVariable realSolution(const Complex& a, const Complex& b) {
  const SDVariable blocks = concat({concat({a.re, -a.im}, -1), concat({a.im, a.re}, -1)}, -2);
  return stridedSlice(linalg::solve(blocks, concat({b.re, b.im}, -2)), {0}, sizesOf(a.re, -1), {1}, {-2});
}

/// The gradient for the vectors before they are given their length and their phase.
Complex beforeNormalizing(const Complex& v, const Complex& g) {
  const auto columnSums = [](const SDVariable& x) { return sum(x, {-2}, KeepDims::yes); };
  const SDVariable stretching = columnSums((v.re * g.re) + (v.im * g.im));
  const SDVariable turning = columnSums((v.re * g.im) - (v.im * g.re));
  const SDVariable realOne = oneHot(argmax(v.re, -2), sizeAt(v.re, -2), -2, v.re.dataType());
  return {g.re - (v.re * stretching), g.im - (v.im * stretching) - (realOne * turning / columnSums(realOne * v.re))};
}

/// Element (i, j) is value j less value i.
SDVariable gapsOf(const SDVariable& values) { return expandDims(values, {-2}) - expandDims(values, {-1}); }

/// Divides each element by the conjugate of its gap.
Complex overGaps(const Complex& x, const Complex& gap) {
  const SDVariable scale = reciprocalOrZero(square(gap.re) + square(gap.im));
  return {((x.re * gap.re) - (x.im * gap.im)) * scale, ((x.re * gap.im) + (x.im * gap.re)) * scale};
}

Variables eigGradient(const GradContext& c) {
  const Complex values = Complex::of(c.out(0));
  const Complex gaps{gapsOf(values.re), gapsOf(values.im)};
  Complex vectors = Complex::of(c.out(1));
  vectors.re = withNanDerivative(vectors.re, c.arg(), hasRepeats(gaps.taxicabNorm(), values.taxicabNorm()));
  const Complex ofValues = Complex::of(gradientOrZeros(c, 0));
  Complex inBasis{linalg::diag(ofValues.re), linalg::diag(ofValues.im)};
  if (c.grad(1)) {
    const Complex ofVectors = beforeNormalizing(vectors, Complex::of(c.grad(1)));
    const Complex mixing = overGaps(product(vectors.adjoint(), ofVectors), gaps);
    inBasis = {inBasis.re + mixing.re, inBasis.im + mixing.im};
  }
  return {realSolution(vectors.adjoint(), product(inBasis, vectors.adjoint()))};
}

/// The values' part divides by no gap, so it is finite where they repeat.
Variables eighGradient(const GradContext& c) {
  const SDVariable gaps = gapsOf(c.out(0));
  const SDVariable vectors = withNanDerivative(c.out(1), c.arg(), hasRepeats(gaps, c.out(0)));
  SDVariable left = vectors * expandDims(gradientOrZeros(c, 0), {-2});
  if (c.grad(1)) left += mmul(vectors, mmul(matrixTranspose(vectors), c.grad(1)) * reciprocalOrZero(gaps));
  return {symmetricPart(mmul(left, matrixTranspose(vectors)))};
}

}  // namespace

const OpDef kEig{
    .name = "eig",
    .traits = {.guardsSizes = true},
    .operands = {Role::data},
    .inferTypes = sameTypes(Kinds::floating, 2),
    .inferShapes =
        [](const InferContext& c) {
          const MatrixShape x = MatrixShape::ofSquare(c);
          return Shapes{x.with({x.rows, 2}), x.with({x.rows, x.columns, 2})};
        },
    .doDiff = eigGradient,
    .batch = batchLeadingAxes,
    .eval = onStacks([]<class T>(const Stacks<T>& m) { Dense<T>::eig(m[0], m[1], m[2]); }),
};

const OpDef kEigh{
    .name = "eigh",
    .traits = {.guardsSizes = true},
    .operands = {Role::data},
    .inferTypes = sameTypes(Kinds::floating, 2),
    .inferShapes =
        [](const InferContext& c) {
          const MatrixShape x = MatrixShape::ofSquare(c);
          return Shapes{x.with({x.rows}), x.with({x.rows, x.columns})};
        },
    .doDiff = eighGradient,
    .batch = batchLeadingAxes,
    .eval = onStacks([]<class T>(const Stacks<T>& m) { Dense<T>::eigh(m[0], m[1], m[2]); }),
};

const OpDef kEigenvalues{
    .name = "eigenvalues",
    .traits = {.guardsSizes = true},
    .operands = {Role::data},
    .inferTypes = sameType(Kinds::floating),
    .inferShapes = [](const InferContext& c) { return Shapes{kEigh.inferShapes(c)[0]}; },
    .eval = onStacks([]<class T>(const Stacks<T>& m) { Dense<T>::eigenvalues(m[0], m[1]); }),
};

linalg::Eigh linalg::eigh(const SDVariable& x) {
  const Variables results = applyAll(kEigh, {x});
  return {results[0], results[1]};
}

linalg::Eig linalg::eig(const SDVariable& x) {
  const Variables results = applyAll(kEig, {x});
  return {results[0], results[1]};
}

}  // namespace dodiff
