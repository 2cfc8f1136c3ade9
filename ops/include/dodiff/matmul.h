#pragma once

#include <string_view>
#include <vector>

#include <dodiff/sdvariable.h>

namespace dodiff {

/// NumPy's `matmul`: multiplies the matrices in the last two axes, and broadcasts the axes before them.
/// A vector counts as a row on the left and as a column on the right.
DODIFF_API SDVariable mmul(const SDVariable& a, const SDVariable& b);

/// Swaps the last two axes. Before `mmul` it costs nothing.
DODIFF_API SDVariable matrixTranspose(const SDVariable& x);

/// NumPy's `tensordot`: sums the products over each axis in `axesOfA` together with its partner in `axesOfB`.
/// The result has the other axes of a, then those of b.
DODIFF_API SDVariable tensorMmul(const SDVariable& a, const SDVariable& b, const Sizes& axesOfA, const Sizes& axesOfB);

/// NumPy's `einsum`, such as `einsum("bij,bjk->bik", {a, b})`, with `...`, diagonals and the implicit result.
/// The operands are multiplied from left to right. Throws if the equation is malformed or does not fit them.
DODIFF_API SDVariable einsum(std::string_view equation, const std::vector<SDVariable>& operands);

namespace nn {

/// mmul(x, weights) + bias, for weights of the shape [inputs, outputs]. The bias may be left out.
DODIFF_API SDVariable linear(const SDVariable& x, const SDVariable& weights, const SDVariable& bias = {});

}  // namespace nn
}  // namespace dodiff
