#pragma once

// Our kernels for the ops of ops/nn/integer_products.h. Images come out with their channels last.

#include "runtime/epilogue/epilogue.h"
#include "runtime/kernel_support/lower_context.h"

namespace dodiff::cpu {

/// Whether the weights have fixed sizes and are one matrix, the filters of one group or depthwise ones, and the zero
/// points are one for the input and at most one for each column of the result.
bool suitsIntegerGemm(const Graph& graph, const Node& node);

Arrays lowerIntegerMatmul(const LowerContext& c, const EpilogueOps& ops);
/// For `transposedIntegerMmul`.
Arrays lowerTransposedIntegerMatmul(const LowerContext& c, const EpilogueOps& ops);
Arrays lowerIntegerConv(const LowerContext& c, const EpilogueOps& ops);

}  // namespace dodiff::cpu
