#pragma once

#include "runtime/schedule/lowering.h"

namespace dodiff {

/// Plans the body once, and emits one step that repeats its kernels. What these derive from captured values alone,
/// such as packed weights, is computed before the first round, or once for all runs.
Arrays lowerScan(const LowerContext& c);

}  // namespace dodiff
