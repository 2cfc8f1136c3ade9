#pragma once

// The three ops of ops/convolution.h in f32. Images come out with their channels last.

#include "runtime/kernels/epilogue.h"
#include "runtime/kernels/lowering.h"

namespace dodiff::simd {

/// Whether the function for its op takes this node.
bool suitsConvolution(const Graph& graph, const Node& node);

/// For `conv` and `deconv`.
Arrays lowerConvolution(const LowerContext& c, const Epilogue& epilogue);
Arrays lowerConvWeights(const LowerContext& c);

}  // namespace dodiff::simd
