#pragma once

#include "runtime/kernels/lowering.h"

namespace dodiff {

/// Runs `resample` without moving the data. The result keeps its order of axes, such as channels last.
Arrays lowerResample(const LowerContext& c);

}  // namespace dodiff
