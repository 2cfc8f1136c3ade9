#pragma once

// The classes of shapes on which a kernel of ours is clearly faster than oneDNN's. All others go to oneDNN. The rules
// follow from `./dev bench kernels`, and docs/performance.md has its figures.

#include "graph/bound.h"

namespace dodiff {

/// For an `mmul`.
bool gemmBeatsOneDnn(const BoundNode& node);

/// For any of the three convolution ops.
bool implicitGemmBeatsOneDnn(const BoundNode& convolution);

/// For the gradient of depthwise weights.
bool depthwiseBeatsOneDnn(const BoundNode& convolution);

/// Whether a matmul or convolution is large enough to repay rounding its operands to bf16.
bool gainsFromBf16(const BoundNode& node);

}  // namespace dodiff
