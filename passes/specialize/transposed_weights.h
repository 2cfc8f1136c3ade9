#pragma once

// The forward pass multiplies by a frozen weight, and the backward pass by its transpose. Left alone, each matmul would
// have its own packed copy of the weight.

#include "graph/graph.h"

namespace dodiff {

/// A matrix as a view of another, through identities and transposes.
struct MatrixView {
  static MatrixView of(const Graph& graph, ValueId matrix);

  ValueId source;
  bool isTransposed = false;
};

/// (x, weights): `mmul` of f32 by one matrix of f32, f16, bf16 or i8 or, with the attribute `transposed`, by its
/// transpose. Both forms read the same packed copy.
const OpDef& packedMmul();

/// Has large frozen weights that matmuls read in both orientations held once: packed for the first of those or, if
/// another op needs them as they are, as a gather does from a tied embedding, not packed at all.
void shareTransposedWeights(Graph& graph);

}  // namespace dodiff
