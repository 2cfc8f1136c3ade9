#pragma once

// The ops of ops/nn/pooling.h in f32 and f64. Images come out with their channels last.

#include "runtime/kernel_support/lower_context.h"

namespace dodiff::cpu {

Arrays lowerMaxPool(const LowerContext& c);
/// For i8 and u8.
Arrays lowerMaxPoolOfBytes(const LowerContext& c);
Arrays lowerMaxPoolBackward(const LowerContext& c);
Arrays lowerAvgPool(const LowerContext& c);
Arrays lowerAvgPoolBackward(const LowerContext& c);

}  // namespace dodiff::cpu
