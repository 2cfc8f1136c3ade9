#pragma once

// Mixed precision: a primitive multiplies operands that are rounded to bf16, and sums in f32.

#include "runtime/schedule/builder.h"

namespace dodiff::onednn {

/// Whether the options allow that, and the processor has the instructions.
bool multipliesInBf16(const CompileOptions& options);

/// An f32 array in the type `to`, which is f32 or bf16. Its axes keep their order in memory.
Array asOperand(FragmentBuilder& builder, const Array& array, DType to);

}  // namespace dodiff::onednn
