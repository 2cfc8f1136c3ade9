#pragma once

#include "runtime/kernel_support/lower_context.h"

namespace dodiff {

/// One copy kernel, which reads each operand in the layout that it has.
Arrays lowerConcat(const LowerContext& c);

}  // namespace dodiff
