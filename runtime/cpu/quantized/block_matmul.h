#pragma once

// Our kernel for `block_mmul`. The weights stay quantized.

#include "runtime/epilogue/epilogue.h"
#include "runtime/kernel_support/lower_context.h"

namespace dodiff::cpu {

/// Whether the node is f32, with weights of fixed sizes in blocks of a multiple of 8.
bool suitsBlockMatmul(const Graph& graph, const Node& node);

Arrays lowerBlockMatmul(const LowerContext& c, const EpilogueOps& ops);

}  // namespace dodiff::cpu
