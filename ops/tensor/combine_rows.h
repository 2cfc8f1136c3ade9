#pragma once

// The innermost loops of scatters.

#include <algorithm>
#include <span>

#include <dodiff/indexing.h>

#include "graph/tensor/memory.h"

namespace dodiff {

/// Where one row of updates starts, where it goes, and which of the factors it has.
struct RowMove {
  int64_t from;
  int64_t to;
  int64_t factor;
};

struct RowMoves {
  std::span<const RowMove> moves;
  int64_t width;
  const std::byte* updates;
  /// Null, unless f32 or f64 is added.
  const std::byte* factors;
  std::byte* array;
};

void combineRows(DType dtype, ScatterMode mode, const RowMoves& rows);

/// The hardware cannot guess which row comes next, so rows are prefetched this far ahead.
inline constexpr size_t kRowsAhead = 8;

/// Only the start of a long row, from which the hardware takes over.
template <class T>
[[gnu::always_inline]] inline void prefetchRow(const T* row, int64_t width) {
  constexpr size_t kMostBytes = 8 * kAlignment;
  const size_t bytes = std::min(static_cast<size_t>(width) * sizeof(T), kMostBytes);
  for (size_t at = 0; at < bytes; at += kAlignment) __builtin_prefetch(reinterpret_cast<const std::byte*>(row) + at);
}

}  // namespace dodiff
