#pragma once

#include "passes/rewrite/rewrite.h"

namespace dodiff {

/// x * cos + concat(-second half of x, first half of x) * sin, a rotary embedding as exporters write it, becomes
/// `rotatedPairs`, which copies nothing.
Variables rotateWithoutCopies(const Site& site);

}  // namespace dodiff
