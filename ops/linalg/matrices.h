#pragma once

// What the ops on matrices share.

#include "graph/op_def.h"
#include "ops/linalg/dense.h"

namespace dodiff {

/// An operand's shape, taken apart.
struct MatrixShape {
  /// Both throw if it has no such shape.
  static MatrixShape of(const InferContext& c, size_t operand = 0);
  static MatrixShape ofSquare(const InferContext& c);

  /// The batch axes, followed by these.
  Shape with(const Shape& sizes) const;

  Shape batch;
  Dim rows;
  Dim columns;
};

/// One result, with the shape of the square operand.
Shapes squareShape(const InferContext& c);

/// Calls `kernel` for each item of the batch, with the operands' and then the results' matrices.
void forEachMatrix(const EvalContext& c, const std::function<void(std::span<const dense::Matrix>)>& kernel);

/// 1 / x, but 0 for 0.
SDVariable reciprocalOrZero(const SDVariable& x);

/// The identity matrix with the type and the last two sizes of x.
SDVariable identityLike(const SDVariable& x);

extern const OpDef kCholesky;
extern const OpDef kLu;
extern const OpDef kQr;
extern const OpDef kSvd;
extern const OpDef kEig;

}  // namespace dodiff
