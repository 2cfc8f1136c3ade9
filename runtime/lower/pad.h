#pragma once

#include "runtime/kernel_support/lower_context.h"

namespace dodiff {

/// Pads without changing the operand's order of axes, so that an image between two convolutions stays channels-last.
Arrays lowerPad(const LowerContext& c);

}  // namespace dodiff
