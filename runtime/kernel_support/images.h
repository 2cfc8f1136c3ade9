#pragma once

// Kernels keep images with their channels innermost, and fused loops keep the layout that they are given.

#include <algorithm>
#include <numeric>

#include "runtime/schedule/builder.h"

namespace dodiff {

/// All axes in their order, but for one that comes last.
inline std::vector<size_t> withAxisLast(size_t rank, size_t axis) {
  std::vector<size_t> order(rank);
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + axis, order.begin() + axis + 1, order.end());
  return order;
}

/// The batch axis, the spatial ones, and the channels: NHWC.
inline std::vector<size_t> channelsLastOrder(size_t rank) { return withAxisLast(rank, 1); }

inline Layout channelsLast(const Sizes& sizes) { return Layout::packed(sizes, channelsLastOrder(sizes.size())); }

/// The image itself, or a copy.
inline Array channelsLast(FragmentBuilder& builder, const Array& image) {
  return builder.inLayout(image, channelsLast(image.sizes()));
}

}  // namespace dodiff
