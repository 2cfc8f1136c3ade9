#pragma once

#include "runtime/schedule/lowering.h"

namespace dodiff {

/// For a `fusedAttention` node. It reads queries, keys and values with any strides.
Arrays lowerAttention(const LowerContext& c);

}  // namespace dodiff
