#pragma once

#include "runtime/schedule/lowering.h"

namespace dodiff {

/// One copy kernel, which reads each operand in the layout that it has.
Arrays lowerConcat(const LowerContext& c);

}  // namespace dodiff
