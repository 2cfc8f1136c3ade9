#pragma once

#include "graph/walk.h"

namespace dodiff {

/// (x, weights, zero points): f32 times the transpose of the weights of an `integer_mmul`, less their zero points. It
/// is the gradient of that product, and reads the same packed weights.
const OpDef& transposedIntegerMmul();

/// Multiplies integers where a graph dequantizes both operands of a matmul or convolution (the QDQ form), if there is a
/// kernel for that. It also folds a cast to f32 into an integer product, which can then take an epilogue.
void multiplyAsIntegers(Graph& graph, const NodeTest& hasKernel);

}  // namespace dodiff
