#include <dodiff/linalg.h>
#include <dodiff/matmul.h>
#include <dodiff/slicing.h>

#include "ops/linalg/dense/dense.h"
#include "ops/linalg/matrices.h"
#include "ops/support/family.h"
#include "ops/support/transform_rules.h"

namespace dodiff {
namespace {

SDVariable frechet(const SDVariable& a, const SDVariable& direction) { return applyOp(kExpmFrechet, {a, direction}); }

/// The gradient in the matrix is a second derivative: that of the first's formula in blocks.
Variables frechetGradients(const GradContext& c) {
  const SDVariable a = matrixTranspose(c.arg(0));
  const SDVariable& g = c.grad();
  const SDVariable blocks = blockTriangular(a, broadcastTo(matrixTranspose(c.arg(1)), shape(g)));
  return {topRightBlock(frechet(blocks, blockTriangular(g, zerosLike(g))), g), frechet(a, g)};
}

}  // namespace

SDVariable blockTriangular(const SDVariable& diagonal, const SDVariable& corner) {
  const SDVariable both = broadcastTo(diagonal, shape(corner));
  return concat({concat({both, corner}, -1), concat({zerosLike(corner), both}, -1)}, -2);
}

SDVariable topRightBlock(const SDVariable& x, const SDVariable& corner) {
  const SDVariable half = sizesOf(corner, -1);
  return stridedSlice(stridedSlice(x, {0}, half, {1}, {-2}), half, {INT64_MAX}, {1}, {-1});
}

const OpDef kExpm{
    .name = "expm",
    .traits = {.guardsSizes = true},
    .operands = {Role::data},
    .inferTypes = sameType(Kinds::floating),
    .inferShapes = squareShape,
    .doDiff = [](const GradContext& c) { return Variables{frechet(matrixTranspose(c.arg()), c.grad())}; },
    .batch = batchLeadingAxes,
    .eval = onStacks([]<class T>(const Stacks<T>& m) { dense::Dense<T>::expm(m[0], nullptr, m[1]); }),
};

/// The derivative of `kExpm` at A in the direction E. It is the top right block of the exponential of [A, E; 0, A],
/// for three eighths of the work.
const OpDef kExpmFrechet{
    .name = "expm_frechet",
    .traits = {.guardsSizes = true},
    .operands = {Role::data, Role::data},
    .inferTypes = sameType(Kinds::floating),
    .inferShapes = shapeOfTwoSquares,
    .doDiff = frechetGradients,
    .batch = batchByBroadcasting,
    .eval = onStacks([]<class T>(const Stacks<T>& m) {
      const dense::Stack<T> direction = m[1];
      dense::Dense<T>::expm(m[0], &direction, m[2]);
    }),
};

SDVariable linalg::expm(const SDVariable& x) { return applyOp(kExpm, {x}); }

}  // namespace dodiff
