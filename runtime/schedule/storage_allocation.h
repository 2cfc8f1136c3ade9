#pragma once

// Offline dynamic storage allocation: given sizes and live ranges, finds offsets that keep the total small. The problem
// is NP-hard, so this takes the better of two heuristics.

#include <cstddef>
#include <cstdint>
#include <span>

namespace dodiff {

/// Memory that is live from the step `start` to the step `end`, both included.
struct Allocation {
  size_t bytes = 0;
  int64_t start = 0;
  int64_t end = 0;
  size_t offset = 0;
};

/// Sets the offsets so that allocations which are live at the same time do not overlap. Returns the total size.
/// `liveBytes` is their `peakLiveBytes`.
size_t assignOffsets(std::span<Allocation> allocations, size_t liveBytes);

/// The most bytes that are live at one time. No assignment of offsets needs less.
size_t peakLiveBytes(std::span<const Allocation> allocations);

}  // namespace dodiff
