#pragma once

// Kernels keep images with their channels innermost, and fused loops keep the layout that they are given.

#include <numeric>

#include "runtime/schedule/builder.h"

namespace dodiff {

/// The batch axis, the spatial ones, and the channels.
inline std::vector<size_t> channelsLastOrder(size_t rank) {
  std::vector<size_t> order(rank);
  std::iota(order.begin() + 1, order.end(), 2);
  order.back() = 1;
  return order;
}

inline Layout channelsLast(const Sizes& sizes) { return Layout::packed(sizes, channelsLastOrder(sizes.size())); }

/// The image itself, or a copy.
inline Array channelsLast(ScheduleBuilder& builder, const Array& image) {
  return builder.inLayout(image, channelsLast(image.sizes()));
}

}  // namespace dodiff
