#pragma once

#include <cstdint>
#include <span>

#include "passes/fusion/fuse_attention.h"

namespace dodiff::attention {

/// How many queries are computed together at most.
inline constexpr int64_t kMaxPanel = 32;
/// How many keys meet them at a time.
inline constexpr int64_t kKeyBlock = 96;

/// Strides count elements.
template <class T>
struct Matrix {
  auto& at(int64_t row, int64_t column) const { return data[(row * rowStride) + (column * columnStride)]; }

  T* data = nullptr;
  int64_t rowStride = 0;
  int64_t columnStride = 0;
};

struct Extents {
  int64_t keys = 0;
  int64_t features = 0;
  int64_t outputs = 0;
};

/// Some or all of the queries of one head, with all its keys.
struct Head {
  int64_t queryCount = 0;
  /// [queries, features].
  Matrix<const float> queries;
  /// [keys, features].
  Matrix<const float> keys;
  /// [keys, outputs].
  Matrix<const float> values;
  /// For each score step, [queries, keys] of f32 or bool. The stride from query to query is 0 or 1.
  std::span<const Matrix<const void>> stepOperands;
  /// [queries, outputs].
  Matrix<float> result;
};

size_t scratchBytes(const Extents& extents);

/// `scratch` is aligned for vectors.
void attend(const AttentionMatch& match, const Extents& extents, const Head& head, float* scratch);

}  // namespace dodiff::attention
