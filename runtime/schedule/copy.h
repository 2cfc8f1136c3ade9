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

/// Writes `count` rows to `target`, each with one element of every part. The parts are contiguous.
void interleave(DType dtype, std::span<const std::byte* const> parts, int64_t count, std::byte* target);

}  // namespace dodiff
