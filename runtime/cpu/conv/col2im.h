#pragma once

#include "runtime/epilogue/epilogue.h"
#include "runtime/kernel_support/lower_context.h"

namespace dodiff::cpu {

/// A `deconv` of any strides. A GEMM for each group finds what each pixel of the operand adds through each tap, and
/// col2im then sums those terms for each pixel of the result, which has its channels last.
Arrays lowerCol2im(const LowerContext& c, const EpilogueOps& ops);

}  // namespace dodiff::cpu
