#pragma once

#include <dodiff/sdvariable.h>

namespace dodiff {

/// NumPy's `matmul`: multiplies the matrices in the last two axes, and broadcasts the axes before them.
/// A vector counts as a row on the left and as a column on the right.
DODIFF_API SDVariable mmul(const SDVariable& a, const SDVariable& b);

/// Swaps the last two axes. Before `mmul` it costs nothing.
DODIFF_API SDVariable matrixTranspose(const SDVariable& x);

}  // namespace dodiff
