#pragma once

#include "runtime/kernel_support/lower_context.h"

namespace dodiff {

/// A kernel that calls the op's reference implementation, `eval`. The arrays are row-major.
Kernel referenceKernel(const LowerContext& c, const Arrays& inputs, const Arrays& outputs);

/// The fallback for any op: that kernel, on row-major copies of the operands that have another layout.
Arrays lowerReference(const LowerContext& c);

}  // namespace dodiff
