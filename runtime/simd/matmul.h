#pragma once

#include "runtime/kernels/epilogue.h"
#include "runtime/kernels/lowering.h"

namespace dodiff::simd {

/// Whether `lowerMatmul` takes this `mmul`.
bool suitsMatmul(const Graph& graph, const Node& node);

/// It reads operands of any strides in place, and packs invariant weights once.
Arrays lowerMatmul(const LowerContext& c, const Epilogue& epilogue);

}  // namespace dodiff::simd
