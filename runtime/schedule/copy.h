#pragma once

#include "runtime/schedule/schedule.h"

namespace dodiff {

/// Copies the elements of one input, which has the layout `from`, to the part of the output that `to` describes. Both
/// have the same sizes.
struct StridedCopy {
  Layout from;
  Layout to;
};

/// A kernel with an input for each piece, and one output. It serves changes of layout and concatenation.
Kernel copyKernel(DType dtype, const std::vector<StridedCopy>& pieces, int threads);

}  // namespace dodiff
