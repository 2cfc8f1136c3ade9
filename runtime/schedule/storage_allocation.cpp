#include "runtime/schedule/storage_allocation.h"

#include <algorithm>
#include <numeric>
#include <vector>

namespace dodiff {
namespace {

/// `greedyBySize` takes quadratic time, so it is skipped for more allocations than this.
constexpr size_t kMaxForGreedyBySize = 2048;

using Solution = std::vector<size_t>;

/// The allocations' indices, in the order of `key`.
template <class Key>
std::vector<size_t> orderedBy(std::span<const Allocation> allocations, const Key& key) {
  std::vector<size_t> order(allocations.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t i) { return key(allocations[i]); });
  return order;
}

/// Places the allocations from the largest to the smallest, each in the lowest gap that is free for its live range.
Solution greedyBySize(std::span<const Allocation> allocations) {
  Solution offsets(allocations.size());
  std::vector<Allocation> placed;
  for (const size_t i : orderedBy(allocations, [](const Allocation& allocation) { return ~allocation.bytes; })) {
    Allocation allocation = allocations[i];
    allocation.offset = 0;
    for (const Allocation& other : placed) {
      if (other.offset >= allocation.offset + allocation.bytes) break;
      const bool coexists = other.start <= allocation.end && allocation.start <= other.end;
      if (coexists) allocation.offset = std::max(allocation.offset, other.offset + other.bytes);
    }
    placed.insert(std::ranges::upper_bound(placed, allocation.offset, {}, &Allocation::offset), allocation);
    offsets[i] = allocation.offset;
  }
  return offsets;
}

/// A best-fit allocator over an unbounded address range. It merges neighbouring gaps, so there are few.
class FreeList {
 public:
  /// From the smallest gap that is large enough.
  size_t allocate(size_t bytes) {
    auto best = gaps_.end() - 1;
    for (auto gap = gaps_.begin(); gap != gaps_.end() && best->bytes != bytes; ++gap) {
      if (gap->bytes >= bytes && gap->bytes < best->bytes) best = gap;
    }
    const size_t offset = best->offset;
    *best = {offset + bytes, best->bytes - bytes};
    if (best->bytes == 0) gaps_.erase(best);
    return offset;
  }

  void release(size_t offset, size_t bytes) {
    auto gap = std::ranges::lower_bound(gaps_, offset, {}, &Gap::offset);
    if (gap->offset == offset + bytes) {
      *gap = {offset, gap->bytes + bytes};
    } else {
      gap = gaps_.insert(gap, {offset, bytes});
    }
    if (gap == gaps_.begin() || gap[-1].offset + gap[-1].bytes != offset) return;
    gap[-1].bytes += gap->bytes;
    gaps_.erase(gap);
  }

 private:
  struct Gap {
    size_t offset;
    size_t bytes;
  };

  /// By offset. The last has no end.
  std::vector<Gap> gaps_ = {{0, SIZE_MAX}};
};

/// Simulates a run: allocates and frees in the order of the steps.
Solution bestFitInOrder(std::span<const Allocation> allocations) {
  Solution offsets(allocations.size());
  const std::vector<size_t> ends = orderedBy(allocations, [](const Allocation& allocation) { return allocation.end; });
  auto ended = ends.begin();
  FreeList freeList;
  for (const size_t i : orderedBy(allocations, [](const Allocation& allocation) { return allocation.start; })) {
    for (; allocations[*ended].end < allocations[i].start; ++ended) {
      if (allocations[*ended].bytes > 0) freeList.release(offsets[*ended], allocations[*ended].bytes);
    }
    if (allocations[i].bytes > 0) offsets[i] = freeList.allocate(allocations[i].bytes);
  }
  return offsets;
}

size_t totalSize(std::span<const Allocation> allocations, const Solution& offsets) {
  size_t top = 0;
  for (size_t i = 0; i < allocations.size(); ++i) top = std::max(top, offsets[i] + allocations[i].bytes);
  return top;
}

}  // namespace

size_t assignOffsets(std::span<Allocation> allocations, size_t liveBytes) {
  Solution offsets = bestFitInOrder(allocations);
  // A closer fit has to be worth the time that it takes to find, which goes with the square of the count.
  const size_t waste = totalSize(allocations, offsets) - liveBytes;
  const bool isLoose = waste > liveBytes / 16 && waste > allocations.size() * allocations.size();
  if (isLoose && allocations.size() <= kMaxForGreedyBySize) {
    Solution other = greedyBySize(allocations);
    if (totalSize(allocations, other) <= totalSize(allocations, offsets)) offsets = std::move(other);
  }
  for (size_t i = 0; i < allocations.size(); ++i) allocations[i].offset = offsets[i];
  return totalSize(allocations, offsets);
}

size_t peakLiveBytes(std::span<const Allocation> allocations) {
  std::vector<size_t> changes;
  for (const Allocation& allocation : allocations) {
    changes.resize(std::max<size_t>(changes.size(), allocation.end + 2));
    changes[allocation.start] += allocation.bytes;
    changes[allocation.end + 1] -= allocation.bytes;
  }
  size_t peak = 0;
  for (size_t inUse = 0; const size_t change : changes) peak = std::max(peak, inUse += change);
  return peak;
}

}  // namespace dodiff
