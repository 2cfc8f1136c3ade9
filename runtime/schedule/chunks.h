#pragma once

// How kernels cut their work into chunks for threads.

#include <algorithm>

#include "graph/threads/parallel.h"
#include "ops/support/window.h"

namespace dodiff {

constexpr int64_t divideUp(int64_t count, int64_t unit) { return (count + unit - 1) / unit; }

/// One of `parts` ranges that cover [0, count) as evenly as they can if they start at multiples of `unit`.
constexpr Interval share(int64_t count, int64_t part, int64_t parts, int64_t unit = 1) {
  if (parts == 1) return {0, count};
  const int64_t units = divideUp(count, unit);
  return {std::min(units * part / parts * unit, count), std::min(units * (part + 1) / parts * unit, count)};
}

/// How many threads, up to `most`, some work is worth if each should get at least `workPerThread` of it.
inline int threadsFor(double work, double workPerThread, int most) {
  return static_cast<int>(std::clamp<double>(work / workPerThread, 1, most));
}

inline int threadsForFlops(double flops, int most) {
  // Handing work to a thread costs about as much as this many operations.
  constexpr double kFlopsPerThread = 2e5;
  return threadsFor(flops, kFlopsPerThread, most);
}

}  // namespace dodiff
