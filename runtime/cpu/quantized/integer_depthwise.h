#pragma once

// `integer_conv` with one channel and one filter in each group. It reads bytes, and sums in f32, which is exact for a
// window of up to 256 taps.

#include "runtime/epilogue/epilogue.h"
#include "runtime/kernel_support/lower_context.h"

namespace dodiff::cpu {

/// Whether a node whose weights have fixed sizes is such, and gives f32.
bool suitsIntegerDepthwise(const Graph& graph, const Node& node);

Arrays lowerIntegerDepthwise(const LowerContext& c, const EpilogueOps& ops);

}  // namespace dodiff::cpu
