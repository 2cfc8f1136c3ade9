#pragma once

// The innermost loops of all products. A tile of the result, six rows by one panel of columns, stays in registers.

#include <span>

#include "runtime/cpu/simd/finish.h"

namespace dodiff::cpu {

inline constexpr int64_t kMr = 6;

/// The floats in a vector of this machine.
int64_t laneCount();
/// The columns of a panel.
int64_t nr();

/// A piece of a matrix whose element (r, c) is `data[rows[r] + columns[c]]`. Tables can describe any strides, and also
/// the overlapping windows of a convolution.
struct Indexed {
  const float* data;
  const int64_t* rows;
  const int64_t* columns;
};

/// A piece of a matrix whose columns lie together in panels. Whole vectors can be read from its last one.
struct Panels {
  const float* data;
  int64_t rowStride;
  int64_t panelStride;
};

/// A product that fits in the cache.
struct GemmBlock {
  int64_t rows;
  int64_t depth;
  int64_t columns;
  Indexed a;
  Panels b;
  /// Element (r, c) of the result is `result[resultRows[r] + firstColumn + c]`.
  float* result;
  const int64_t* resultRows;
  int64_t firstColumn = 0;
  /// Whether the product is added to what the result holds.
  bool continues = false;
  std::span<const Post> posts;
  /// What the next block reads. It is fetched into the cache meanwhile.
  std::span<const float> upcoming;
};

void multiply(const GemmBlock& block);

/// Copies the matrix with the elements `b[rows[r] + c * columnStride]` into panels without gaps.
Panels packPanels(const float* b, std::span<const int64_t> rows, int64_t columns, int64_t columnStride, float* packed);

/// Copies a matrix so that each `kMr` rows lie together, column by column.
void packTiles(const Indexed& a, int64_t rows, int64_t columns, float* packed);

}  // namespace dodiff::cpu
