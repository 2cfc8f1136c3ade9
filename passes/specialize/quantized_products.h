#pragma once

#include "graph/walk.h"

namespace dodiff {

/// Multiplies integers where a graph dequantizes both operands of a matmul or convolution (the QDQ form), if there is a
/// kernel for that. It also folds a cast to f32 into an integer product, which can then take an epilogue.
void multiplyAsIntegers(Graph& graph, const NodeTest& hasKernel);

}  // namespace dodiff
