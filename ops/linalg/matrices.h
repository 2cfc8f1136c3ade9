#pragma once

// What the ops on matrices share.

#include <absl/functional/function_ref.h>

#include <dodiff/linalg.h>

#include "graph/op_def.h"
#include "ops/linalg/dense/matrix.h"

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

/// One result, for two square operands of one size, whose batches broadcast.
Shapes shapeOfTwoSquares(const InferContext& c);

/// A range of the batch of a node's operands, and then of its results.
struct BatchRange {
  template <class T>
  dense::Stack<T> stack(size_t index) const {
    const dense::Stack<void>& all = stacks[index];
    return dense::Stack<T>{static_cast<T*>(all.data), all.count, all.rows, all.columns, all.items}.range(begin, end);
  }

  const NodeContext* node;
  const dense::Stack<void>* stacks;
  int64_t begin;
  int64_t end;
};

/// Shares the batch among the threads, unless a few large matrices make better use of them.
void forEachRangeOfBatch(const EvalContext& c, absl::FunctionRef<void(const BatchRange&)> action);

template <class T>
struct Stacks : BatchRange {
  dense::Stack<T> operator[](size_t index) const { return stack<T>(index); }
  dense::Stack<int64_t> indices(size_t index) const { return stack<int64_t>(index); }
};

/// The `eval` that calls `kernel` with the `Stacks` of each range, in f32 or f64.
auto onStacks(auto kernel) {
  return [kernel](const EvalContext& c) {
    forEachRangeOfBatch(c, [&](const BatchRange& range) {
      c.input().dataType() == DType::f64 ? kernel(Stacks<double>{range}) : kernel(Stacks<float>{range});
    });
  };
}

/// The x for which the transpose of a, times x, is b. Neither copies a, and this one shares its factors with `solve`.
SDVariable solveTransposed(const SDVariable& a, const SDVariable& b);
SDVariable solveTransposed(const SDVariable& a, const SDVariable& b, linalg::Triangle triangle);

/// The mean of x and its transpose.
SDVariable symmetricPart(const SDVariable& x);

/// The matrix of the blocks [diagonal, corner; 0, diagonal], with the batch of `corner`.
SDVariable blockTriangular(const SDVariable& diagonal, const SDVariable& corner);
/// The block of x that lies where that matrix has `corner`.
SDVariable topRightBlock(const SDVariable& x, const SDVariable& corner);

/// 1 / x, but 0 for 0.
SDVariable reciprocalOrZero(const SDVariable& x);

/// The identity matrix with the type and the last two sizes of x.
SDVariable identityLike(const SDVariable& x);

extern const OpDef kCholesky;
extern const OpDef kCholeskyBackward;
extern const OpDef kLu;
extern const OpDef kQr;
extern const OpDef kSvd;
extern const OpDef kEig;
extern const OpDef kEigh;
extern const OpDef kExpm;
extern const OpDef kExpmFrechet;
extern const OpDef kSolve;
extern const OpDef kTriangularSolve;
extern const OpDef kPinv;

// Only plans have these: `kSvd` and `kEigh` without their vectors.
extern const OpDef kSingularValues;
extern const OpDef kEigenvalues;

}  // namespace dodiff
