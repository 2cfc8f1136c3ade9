#include "runtime/schedule/chunks.h"

#include <fmt/format.h>

namespace dodiff {

std::string withThreadCount(std::string_view implementation, int threads) {
  return fmt::format("{}, {} thread{}", implementation, threads, threads == 1 ? "" : "s");
}

Grid Grid::best(int64_t batch, int64_t rows, int64_t columns, int64_t columnUnit, int threads) {
  // Each chunk reads its own rows of A and columns of B. Reading an element costs about this many multiply-adds.
  constexpr int64_t kCostOfReading = 8;
  const auto gridOf = [&](int64_t down, int64_t across) {
    const int64_t chunks = batch * down * across;
    const int64_t chunkRows = divideUp(rows, down);
    const int64_t chunkColumns = std::min(roundUp(divideUp(columns, across), columnUnit), columns);
    return Grid{static_cast<int>(std::min<int64_t>(threads, chunks)), down, across,
                static_cast<double>(divideUp(chunks, threads) * (chunkRows + kCostOfReading)) *
                    static_cast<double>(chunkColumns + kCostOfReading)};
  };
  Grid best = gridOf(1, 1);
  for (int64_t down = 1; down <= threads; ++down) {
    for (int64_t across = 1; down * across <= threads; ++across) {
      best = std::ranges::min(best, gridOf(down, across), {}, &Grid::cost);
    }
  }
  return best;
}

}  // namespace dodiff
