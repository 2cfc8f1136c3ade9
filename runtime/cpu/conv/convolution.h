#pragma once

// Our kernels for the three ops of ops/nn/convolution.h, in f32 and f64. Images come out with their channels last.

#include "ops/nn/convolution.h"
#include "runtime/epilogue/epilogue.h"
#include "runtime/kernel_support/lower_context.h"

namespace dodiff::cpu {

/// Whether it is a short filter on a single channel, which `lowerDepthwise` vectorizes along the last axis.
bool isStencil(const Convolution& sizes);

// These take `conv`, and `deconv` without strides, which is a `conv` by the mirrored weights.

Arrays lowerImplicitGemm(const LowerContext& c, const EpilogueOps& ops);
/// In f32, where `suitsWinograd` holds.
Arrays lowerWinograd2x2(const LowerContext& c, const EpilogueOps& ops);
Arrays lowerWinograd4x4(const LowerContext& c, const EpilogueOps& ops);
/// With one channel in each group, and for `deconv` also one filter.
Arrays lowerDepthwise(const LowerContext& c, const EpilogueOps& ops);

// These take `conv_weights`, the backward-weights pass, on the same terms.
Arrays lowerImplicitGemmWeights(const LowerContext& c);
Arrays lowerWinograd4x4Weights(const LowerContext& c);

}  // namespace dodiff::cpu
