#include "ops/tensor/move_rows.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "graph/tensor/dispatch.h"
#include "graph/threads/parallel.h"
#include "ops/tensor/combine_rows.h"

namespace dodiff {
namespace {

/// Places are located this many at a time.
constexpr int64_t kPlacesAtOnce = 512;
using Starts = std::array<int64_t, kPlacesAtOnce>;

/// How many elements of a scatter are work that threads can share. Each thread has to locate all the updates of its
/// planes. For short rows that is most of the work, unless the array is so large that they miss the cache.
int64_t sharedWork(const Places& places, int64_t arraySize) {
  constexpr int64_t kShortRow = 8;
  constexpr int64_t kCachedElements = 1 << 18;
  const bool isShared = places.width >= kShortRow || places.planes > 1 || arraySize > kCachedElements;
  return isShared ? places.count * places.width : 0;
}

}  // namespace

void gatherRows(DType dtype, const std::byte* array, const Places& places, std::byte* result) {
  const int64_t width = places.width;
  parallelForRanges(places.count, places.count * width, [&](int64_t begin, int64_t end) {
    dispatchWidth(dtype, [&]<class T>() {
      const auto* from = reinterpret_cast<const T*>(array);
      auto* to = reinterpret_cast<T*>(result) + (begin * width);
      Starts all;  // `locate` fills it.
      for (int64_t first = begin; first < end; first += kPlacesAtOnce) {
        const std::span starts = std::span(all).first(std::min(kPlacesAtOnce, end - first));
        places.locate(first, starts);
        if (width == 1) {
          for (const int64_t start : starts) *to++ = from[start];
          continue;
        }
        for (size_t i = 0; i < starts.size(); ++i, to += width) {
          if (i + kRowsAhead < starts.size()) prefetchRow(from + starts[i + kRowsAhead], width);
          std::memcpy(to, from + starts[i], width * sizeof(T));
        }
      }
    });
  });
}

/// Each thread owns a part of the array, and picks the updates that fall into it.
void scatterRows(DType dtype, ScatterMode mode, const Updates& updates, const Places& places,
                 std::span<std::byte> array) {
  if (places.count == 0) return;
  const int64_t width =
      std::min({places.width, updates.places.width, updates.factors != nullptr ? updates.factorWidth : INT64_MAX});
  const Places sources = updates.places.cutTo(width);
  const Places targets = places.cutTo(width);
  const auto size = static_cast<int64_t>(array.size() / byteSize(dtype));
  const int64_t planeSize = size / targets.planes;
  const int64_t perPlane = targets.count / targets.planes;
  const int64_t perFactor = updates.factors != nullptr ? updates.factorWidth / width : 1;
  parallelForRanges(size / width, sharedWork(targets, size), [&](int64_t begin, int64_t end) {
    const int64_t low = begin * width;
    const int64_t high = end * width;
    const int64_t last = (((high - 1) / planeSize) + 1) * perPlane;
    Starts from;  // These three are filled below.
    Starts to;
    std::array<RowMove, kPlacesAtOnce> moves;
    for (int64_t first = low / planeSize * perPlane; first < last; first += kPlacesAtOnce) {
      const int64_t count = std::min(kPlacesAtOnce, last - first);
      sources.locate(first, std::span(from).first(count));
      targets.locate(first, std::span(to).first(count));
      size_t kept = 0;
      for (int64_t i = 0; i < count; ++i) {
        // A branch would be mispredicted half of the time.
        moves[kept] = {from[i], to[i], first + i};
        kept += static_cast<uint64_t>(to[i] - low) < static_cast<uint64_t>(high - low) ? 1 : 0;
      }
      for (size_t i = 0; perFactor > 1 && i < kept; ++i) moves[i].factor /= perFactor;
      combineRows(dtype, mode, {std::span(moves).first(kept), width, updates.array, updates.factors, array.data()});
    }
  });
}

}  // namespace dodiff
