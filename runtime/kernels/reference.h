#pragma once

#include "runtime/kernels/lowering.h"

namespace dodiff {

/// The last fallback: the op's `eval`, on row-major operands and one thread.
Arrays lowerReference(const LowerContext& c);

}  // namespace dodiff
