#pragma once

#include "runtime/epilogue/epilogue.h"
#include "runtime/schedule/lowering.h"

namespace dodiff::cpu {

/// Whether `lowerMatmul` takes this `mmul`.
bool suitsMatmul(const Graph& graph, const Node& node);

/// It reads operands of any strides in place, and packs invariant weights once.
Arrays lowerMatmul(const LowerContext& c, const Epilogue& epilogue);

}  // namespace dodiff::cpu
