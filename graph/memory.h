#pragma once

#include <cstddef>
#include <memory>

namespace dodiff {

/// A cache line, which also suits every vector width.
inline constexpr size_t kAlignment = 64;

constexpr size_t alignUp(size_t bytes, size_t alignment = kAlignment) {
  return (bytes + alignment - 1) / alignment * alignment;
}

/// Uninitialized, aligned memory. Throws Error if there is not enough.
std::shared_ptr<std::byte> allocate(size_t bytes);

}  // namespace dodiff
