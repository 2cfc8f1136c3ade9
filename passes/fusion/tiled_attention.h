#pragma once

// The node that computes attention, or its gradients, for one block of queries after the other.
//
// Its region works on *tiles*: values of the scores' shape, [..., queries, keys], which the kernel never holds whole.
// A matmul of two of the node's operands makes one. Elementwise ops and reductions along the keys take tiles and
// operands. A matmul of a tile, or of its transpose, with an operand is a result, and so may be a reduction.

#include "graph/graph.h"

namespace dodiff {

/// With the attribute `skipsKeys`, its last two operands give each query's first and last key that counts. The region
/// does not read them. All other keys add exactly 0 to each result, as long as the operands of all matmuls are finite,
/// and those that make tiles stay within `kScoreBound`.
const OpDef& tiledAttention();

inline constexpr double kScoreBound = 1e6;

/// An operand of a matmul, as the kernel reads it: `value` times `scale`.
struct MatrixOperand {
  ValueId value = 0;
  double scale = 1;
  bool isTransposed = false;
  /// If so, it has a matrix for each head, in their order, but over other axes. If not, it broadcasts to the heads.
  bool isRegrouped = false;
};

/// Looks through scalar factors, transposes, and reshapes that only regroup the heads. Such a reshape would copy keys
/// that a broadcast repeats for grouped heads.
MatrixOperand matrixOperand(const Graph& graph, ValueId value, const Shape& scores);

/// Whether the node is a `permute` that transposes each matrix.
bool transposesMatrices(const Node& node);

}  // namespace dodiff
