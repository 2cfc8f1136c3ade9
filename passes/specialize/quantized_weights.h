#pragma once

#include "graph/graph.h"

namespace dodiff {

/// Moves dequantizations and widening casts of weights behind the nodes that read them. A matmul becomes a
/// `block_mmul`, a convolution is scaled afterwards, and a gather picks its rows first.
void dequantizeLate(Graph& graph);

}  // namespace dodiff
