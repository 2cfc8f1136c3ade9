#pragma once

#include "runtime/epilogue/epilogue.h"
#include "runtime/kernel_support/lower_context.h"

namespace dodiff::cpu {

/// An `mmul` in f32 or f64, or a `widening_mmul`, whose K is not 0. It reads operands of any strides in place, and
/// packs invariant weights once.
Arrays lowerMatmul(const LowerContext& c, const EpilogueOps& ops);
/// For `packedMmul`.
Arrays lowerPackedMatmul(const LowerContext& c, const EpilogueOps& ops);

}  // namespace dodiff::cpu
