#pragma once

#include "runtime/schedule/lowering.h"

namespace dodiff {

/// Runs `resample` on the data as it lies, unless moving it pays. The result keeps its order of axes, such as channels
/// last.
Arrays lowerResample(const LowerContext& c);

}  // namespace dodiff
