#include "runtime/schedule/storage_allocation.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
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

/// A best-fit allocator over an unbounded address range. It merges neighbouring gaps.
class FreeList {
 public:
  FreeList() { add(0, SIZE_MAX); }

  /// From the smallest gap that is large enough.
  size_t allocate(size_t bytes) {
    const auto [size, offset] = *bySize_.lower_bound({bytes, 0});
    remove(offset);
    if (size > bytes) add(offset + bytes, size - bytes);
    return offset;
  }

  void release(size_t offset, size_t bytes) {
    if (byOffset_.contains(offset + bytes)) bytes += remove(offset + bytes);
    if (auto before = byOffset_.lower_bound(offset); before != byOffset_.begin()) {
      if (--before; before->first + before->second == offset) bytes += remove(offset = before->first);
    }
    add(offset, bytes);
  }

 private:
  void add(size_t offset, size_t bytes) {
    byOffset_.emplace(offset, bytes);
    bySize_.emplace(bytes, offset);
  }
  size_t remove(size_t offset) {
    const size_t bytes = byOffset_.extract(offset).mapped();
    bySize_.erase({bytes, offset});
    return bytes;
  }

  std::map<size_t, size_t> byOffset_;
  std::set<std::pair<size_t, size_t>> bySize_;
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

size_t assignOffsets(std::span<Allocation> allocations) {
  Solution offsets = bestFitInOrder(allocations);
  if (allocations.size() <= kMaxForGreedyBySize) {
    Solution other = greedyBySize(allocations);
    if (totalSize(allocations, other) <= totalSize(allocations, offsets)) offsets = std::move(other);
  }
  for (size_t i = 0; i < allocations.size(); ++i) allocations[i].offset = offsets[i];
  return totalSize(allocations, offsets);
}

size_t peakLiveBytes(std::span<const Allocation> allocations) {
  std::map<int64_t, size_t> changes;
  for (const Allocation& allocation : allocations) {
    changes[allocation.start] += allocation.bytes;
    changes[allocation.end + 1] -= allocation.bytes;
  }
  size_t peak = 0;
  for (size_t inUse = 0; const auto& [time, change] : changes) peak = std::max(peak, inUse += change);
  return peak;
}

}  // namespace dodiff
