#pragma once

#include "runtime/schedule/lowering.h"

namespace dodiff {

/// Pads without changing the operand's order of axes, so that an image between two convolutions stays channels-last.
Arrays lowerPad(const LowerContext& c);

}  // namespace dodiff
