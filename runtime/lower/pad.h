#pragma once

#include "runtime/schedule/lowering.h"

namespace dodiff {

/// Pads along the operand's own order of axes, so that an image between two convolutions keeps its channels last.
Arrays lowerPad(const LowerContext& c);

}  // namespace dodiff
