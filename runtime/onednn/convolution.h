#pragma once

// The three ops of ops/nn/convolution.h in f32, over one to three spatial axes. Images have their channels last.
// The operands are rounded to `precision`: f32 or bf16.

#include "runtime/epilogue/epilogue.h"
#include "runtime/kernel_support/lower_context.h"

namespace dodiff::onednn {

/// Whether oneDNN has more than reference code for such a node. The functions below take only those.
bool hasFastConvolution(const BoundNode& node, DType precision);
/// Whether its kernel for a depthwise node is one that is made for those.
bool hasDepthwiseKernel(const BoundNode& node);

/// The forward and the backward-data pass, `conv` and `deconv`. Both read an image and the weights, and write an image.
template <DType precision>
Arrays lowerConvolution(const LowerContext& c, const EpilogueOps& ops);
/// The backward-weights pass.
template <DType precision>
Arrays lowerConvWeights(const LowerContext& c);

}  // namespace dodiff::onednn
