#pragma once

// How kernels cut their work: into chunks for threads, and into blocks for the cache.

#include <algorithm>
#include <string>

#include "graph/threads/parallel.h"
#include "ops/support/window.h"

namespace dodiff {

constexpr int64_t divideUp(int64_t count, int64_t unit) { return (count + unit - 1) / unit; }
constexpr int64_t roundUp(int64_t count, int64_t unit) { return divideUp(count, unit) * unit; }

/// One of `parts` ranges that cover [0, count) as evenly as they can if they start at multiples of `unit`.
constexpr Interval share(int64_t count, int64_t part, int64_t parts, int64_t unit = 1) {
  if (parts == 1) return {0, count};
  const int64_t units = divideUp(count, unit);
  return {std::min(units * part / parts * unit, count), std::min(units * (part + 1) / parts * unit, count)};
}

/// The size of the fewest equal blocks, of at most about `most`, that cover `count`. It is a multiple of `unit`.
constexpr int64_t evenBlock(int64_t count, int64_t most, int64_t unit) {
  return roundUp(count <= most ? count : divideUp(count, divideUp(count, std::max<int64_t>(most, 1))), unit);
}

/// Calls `action(interval)` for each such block of `whole`.
void forEachBlock(Interval whole, int64_t most, int64_t unit, const auto& action) {
  const int64_t step = evenBlock(whole.size(), most, unit);
  for (int64_t first = whole.begin; first < whole.end; first += step) {
    action(Interval{first, std::min(first + step, whole.end)});
  }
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

/// For profiles, such as "JIT avx2, 2 threads".
std::string withThreadCount(std::string_view implementation, int threads);

/// Cuts each matrix of a batch into `down` by `across` chunks.
struct Grid {
  /// The grid in which the busiest of `threads` threads is done first with a GEMM's result. Columns are cut at
  /// multiples of `columnUnit`.
  static Grid best(int64_t batch, int64_t rows, int64_t columns, int64_t columnUnit, int threads);

  int64_t chunks() const { return down * across; }
  Interval rowsOf(int64_t chunk, int64_t rows, int64_t unit = 1) const {
    return share(rows, chunk % chunks() / across, down, unit);
  }
  Interval columnsOf(int64_t chunk, int64_t columns, int64_t unit) const {
    return share(columns, chunk % across, across, unit);
  }

  int threads = 1;
  int64_t down = 1;
  int64_t across = 1;
  /// The busiest thread's multiply-adds for each step along K, with an allowance for reading A and B.
  double cost = 0;
};

}  // namespace dodiff
