#pragma once

// The backward passes of a convolution with one channel and one filter in each group, in f32 and f64.

#include "runtime/epilogue/epilogue.h"
#include "runtime/kernel_support/lower_context.h"

namespace dodiff::cpu {

/// A `deconv` of any strides. Each pixel of the operand adds to its window in the result, which has its channels last.
Arrays lowerDepthwiseBackwardData(const LowerContext& c, const EpilogueOps& ops);

/// A `conv_weights`. The result has its filters last.
Arrays lowerDepthwiseBackwardWeights(const LowerContext& c);

}  // namespace dodiff::cpu
