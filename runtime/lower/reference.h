#pragma once

#include "runtime/schedule/lowering.h"

namespace dodiff {

/// Runs the op's `eval` on arrays of these types and sizes, which are row-major.
Kernel referenceKernel(const LowerContext& c, const Arrays& inputs, const Arrays& outputs);

/// The last fallback: that kernel, on row-major copies of the operands where need be.
Arrays lowerReference(const LowerContext& c);

}  // namespace dodiff
