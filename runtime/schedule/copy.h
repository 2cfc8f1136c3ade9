#pragma once

#include "runtime/schedule/schedule.h"

namespace dodiff {

/// The elements of one input, and their place in the output. Both have the same sizes.
struct StridedCopy {
  Layout from;
  Layout to;
};

/// Copies each input into the one output.
Kernel copyKernel(DType dtype, const std::vector<StridedCopy>& pieces, int threads);

}  // namespace dodiff
