#pragma once

#include "runtime/kernel_support/lower_context.h"

namespace dodiff {

/// Compiles the body once, to a schedule of its own, and emits one step that runs it for each iteration. What the body
/// computes from captured values alone, such as packed weights, is hoisted out of the loop (loop-invariant code
/// motion), and into the prelude if it depends only on weights.
Arrays lowerScan(const LowerContext& c);

}  // namespace dodiff
