#pragma once

#include <functional>

#include <dodiff/tensor.h>

namespace dodiff {

/// Whether the two share any memory.
inline bool overlap(const Tensor& a, const Tensor& b) {
  const std::span<const std::byte> x = a.bytes();
  const std::span<const std::byte> y = b.bytes();
  return std::less{}(x.data(), y.data() + y.size()) && std::less{}(y.data(), x.data() + x.size());
}

}  // namespace dodiff
