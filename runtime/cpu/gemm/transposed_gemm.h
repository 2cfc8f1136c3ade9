#pragma once

#include <functional>
#include <span>

#include "runtime/epilogue/epilogue.h"
#include "runtime/kernel_support/lower_context.h"

namespace dodiff::cpu {

/// How to read weights that a kernel has packed for `x * weights`, in panels of NR columns. Both functions take the
/// packed weights, the first column of a panel, and some of its rows, which begin at a multiple of NR.
struct PanelReader {
  int64_t rows;
  int64_t columns;
  /// Returns those rows as floats, NR apart: where they are, or in the buffer. That has room for whole groups of NR
  /// rows.
  std::function<const float*(const std::byte* packed, int64_t column, Interval rows, float* buffer)> read;
  /// The memory to prefetch for that.
  std::function<std::span<const std::byte>(const std::byte* packed, int64_t column, Interval rows)> locate;
};

/// Lowers the product of operand 0 and the transpose of such weights, as the backward pass needs it. The kernel expands
/// and transposes a block at a time in the cache, so the weights need no second copy.
Arrays lowerTransposedGemm(const LowerContext& c, const EpilogueOps& ops, const Array& packed, PanelReader reader);

}  // namespace dodiff::cpu
