#pragma once

// The microkernel of all our GEMMs, and the routines that pack its operands. It keeps a tile of C, MR rows by NR
// columns, in registers, and adds to it one outer product for each step along K.

#include <algorithm>
#include <optional>
#include <span>

#include "ops/support/window.h"
#include "runtime/epilogue/post_op.h"

namespace dodiff::cpu {

inline constexpr int64_t kMr = 6;
/// Two vectors for AVX2, four for AVX-512.
template <class Real>
int64_t nr();

/// Calls `action(firstRow, count)` for each row of tiles. A tile of few rows cannot hide the latency of its
/// multiply-adds, so the last two share their rows evenly.
template <int64_t most = kMr>
void forEachRowOfTiles(int64_t rows, const auto& action) {
  for (int64_t row = 0; row < rows;) {
    const int64_t left = rows - row;
    const int64_t count = left <= most ? left : std::min(most, (left + 1) / 2);
    action(row, count);
    row += count;
  }
}

/// Walks through the memory that the next block needs, by `step` bytes for each step along K.
struct Prefetcher {
  [[gnu::always_inline]] void advance() {
    __builtin_prefetch(address, 0, 2);
    address = static_cast<const std::byte*>(address) + step;
  }

  const void* address;
  int64_t step;
};

/// A block of A, whose element (r, c) is `data[rows[r] + columns[c]]`. As in the indirect GEMM of XNNPACK, such
/// tables can describe any strides, and also the overlapping windows of a convolution.
template <class Real>
struct IndirectMatrix {
  const Real* data;
  const int64_t* rows;
  const int64_t* columns;
};

/// A block of B, as panels of NR contiguous columns. Whole vectors can be read from the last panel, too.
struct Panels {
  const void* data;
  int64_t rowStride;
  int64_t panelStride;
  /// For an f32 GEMM whose B is f16, bf16 or i8. The last panel then has to be whole.
  std::optional<DType> narrowType;
};

/// A GEMM whose block of B fits in the level-2 cache.
template <class Real>
struct GemmBlock {
  int64_t m;
  int64_t k;
  int64_t n;
  IndirectMatrix<Real> a;
  Panels b;
  /// Element (r, c) of C is `c[cRows[r] + firstColumn + c]`.
  Real* c;
  const int64_t* cRows;
  int64_t firstColumn = 0;
  /// Whether A * B is added to what C holds: BLAS's beta of 1.
  bool accumulates = false;
  PostOps postOps;
  /// What the next block will read. It is prefetched meanwhile.
  std::span<const std::byte> prefetch;
};

/// Runs the microkernel over all tiles of the block.
template <class Real>
void macrokernel(const GemmBlock<Real>& block);

/// Packs the matrix with the elements `b[rows[r] + c * columnStride]` into panels without gaps.
template <class Real>
Panels packB(const Real* b, std::span<const int64_t> rows, int64_t columns, int64_t columnStride, Real* packed);

/// Converts `count` elements of f16, bf16 or i8, which are whole rows of panels.
void widenPanels(const void* from, DType dtype, int64_t count, float* to);

/// Packs a block of A into panels of MR rows, each of which is stored column by column.
template <class Real>
void packA(const IndirectMatrix<Real>& a, int64_t rows, int64_t columns, Real* packed);

/// Sets `to[c * toStride + r]` to `from[r * fromStride + c]`.
template <class Real>
void transposeMatrix(const Real* from, int64_t fromStride, int64_t rows, int64_t columns, Real* to, int64_t toStride);

/// Ends a GEMM whose sums were left in parts, for one row: adds the rows that begin at `terms[starts[i]]`, applies the
/// post-ops, and stores the sums in these columns of the row that begins at `c[start]`.
template <class Real>
void sumRows(const Real* terms, std::span<const int64_t> starts, Interval columns, const PostOps& postOps, Real* c,
             int64_t start);

}  // namespace dodiff::cpu
