#pragma once

#include "runtime/kernel_support/lower_context.h"

namespace dodiff {

/// Lowers `resample`, the weighted gather along one axis to which resizing decomposes. It reads the data in the order
/// of axes that it has, such as channels-last, unless a transposition pays. The result has that order too.
Arrays lowerResample(const LowerContext& c);

}  // namespace dodiff
