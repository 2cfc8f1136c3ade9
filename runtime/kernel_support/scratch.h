#pragma once

#include <cstddef>
#include <cstdint>

#include "graph/tensor/memory.h"

namespace dodiff {

/// An array in a kernel's scratch memory.
template <class T>
struct ScratchSlice {
  ScratchSlice() = default;
  /// Reserves `count` items behind the first `used` bytes, and adds their size to `used`.
  ScratchSlice(int64_t count, size_t& used) : start(used) { used += alignUp(static_cast<size_t>(count) * sizeof(T)); }

  T* in(std::byte* scratch) const { return reinterpret_cast<T*>(scratch + start); }

  size_t start = 0;
};

}  // namespace dodiff
