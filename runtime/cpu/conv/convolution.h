#pragma once

// The three ops of ops/nn/convolution.h in f32. Images come out with their channels last.

#include "runtime/epilogue/epilogue.h"
#include "runtime/schedule/lowering.h"

namespace dodiff::cpu {

/// Whether the function for its op takes this node.
bool suitsConvolution(const Graph& graph, const Node& node);

/// For `conv` and `deconv`.
Arrays lowerConvolution(const LowerContext& c, const Epilogue& epilogue);
Arrays lowerConvWeights(const LowerContext& c);

}  // namespace dodiff::cpu
