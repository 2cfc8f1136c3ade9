#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace dodiff {

/// Memory that is in use from one step to another, both included.
struct Allocation {
  size_t bytes = 0;
  int64_t start = 0;
  int64_t end = 0;
  size_t offset = 0;
};

/// Sets the offsets so that allocations which are in use at one time do not overlap, and returns where the highest
/// ends.
size_t assignOffsets(std::span<Allocation> allocations);

/// The largest total of the allocations that are in use at one time. No packing takes less.
size_t peakLiveBytes(std::span<const Allocation> allocations);

}  // namespace dodiff
