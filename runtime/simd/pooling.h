#pragma once

// The ops of ops/pooling.h in f32. Images come out with their channels last.

#include "runtime/kernels/lowering.h"

namespace dodiff::simd {

Arrays lowerMaxPool(const LowerContext& c);
Arrays lowerMaxPoolSpread(const LowerContext& c);
Arrays lowerAvgPool(const LowerContext& c);
Arrays lowerAvgPoolSpread(const LowerContext& c);

}  // namespace dodiff::simd
