#include "runtime/schedule/buffer_assignment.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <vector>

namespace dodiff {
namespace {

/// Packing by size takes time in proportion to the square of this.
constexpr size_t kMaxBlocksBySize = 2048;

using Positions = std::vector<size_t>;

/// The blocks' indices, in the order of `key`.
template <class Key>
std::vector<size_t> orderedBy(std::span<const Block> blocks, const Key& key) {
  std::vector<size_t> order(blocks.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t i) { return key(blocks[i]); });
  return order;
}

/// Large blocks go first, and the small ones fill the lowest gaps between them.
Positions packBySize(std::span<const Block> blocks) {
  Positions positions(blocks.size());
  std::vector<Block> placed;
  for (const size_t i : orderedBy(blocks, [](const Block& block) { return ~block.bytes; })) {
    Block block = blocks[i];
    block.position = 0;
    for (const Block& other : placed) {
      if (other.position >= block.position + block.bytes) break;
      const bool coexists = other.start <= block.end && block.start <= other.end;
      if (coexists) block.position = std::max(block.position, other.position + other.bytes);
    }
    placed.insert(std::ranges::upper_bound(placed, block.position, {}, &Block::position), block);
    positions[i] = block.position;
  }
  return positions;
}

/// The gaps of an address range without end.
class Gaps {
 public:
  Gaps() { add(0, SIZE_MAX); }

  /// From the smallest gap that is large enough.
  size_t take(size_t bytes) {
    const auto [size, position] = *bySize_.lower_bound({bytes, 0});
    remove(position);
    if (size > bytes) add(position + bytes, size - bytes);
    return position;
  }

  void giveBack(size_t position, size_t bytes) {
    if (byPosition_.contains(position + bytes)) bytes += remove(position + bytes);
    if (auto before = byPosition_.lower_bound(position); before != byPosition_.begin()) {
      if (--before; before->first + before->second == position) bytes += remove(position = before->first);
    }
    add(position, bytes);
  }

 private:
  void add(size_t position, size_t bytes) {
    byPosition_.emplace(position, bytes);
    bySize_.emplace(bytes, position);
  }
  size_t remove(size_t position) {
    const size_t bytes = byPosition_.extract(position).mapped();
    bySize_.erase({bytes, position});
    return bytes;
  }

  std::map<size_t, size_t> byPosition_;
  std::set<std::pair<size_t, size_t>> bySize_;
};

/// Takes and gives back memory as a run would.
Positions packByTime(std::span<const Block> blocks) {
  Positions positions(blocks.size());
  const std::vector<size_t> ends = orderedBy(blocks, [](const Block& block) { return block.end; });
  auto ended = ends.begin();
  Gaps gaps;
  for (const size_t i : orderedBy(blocks, [](const Block& block) { return block.start; })) {
    for (; blocks[*ended].end < blocks[i].start; ++ended) {
      if (blocks[*ended].bytes > 0) gaps.giveBack(positions[*ended], blocks[*ended].bytes);
    }
    if (blocks[i].bytes > 0) positions[i] = gaps.take(blocks[i].bytes);
  }
  return positions;
}

size_t topOf(std::span<const Block> blocks, const Positions& positions) {
  size_t top = 0;
  for (size_t i = 0; i < blocks.size(); ++i) top = std::max(top, positions[i] + blocks[i].bytes);
  return top;
}

}  // namespace

size_t pack(std::span<Block> blocks) {
  Positions positions = packByTime(blocks);
  if (blocks.size() <= kMaxBlocksBySize) {
    Positions other = packBySize(blocks);
    if (topOf(blocks, other) <= topOf(blocks, positions)) positions = std::move(other);
  }
  for (size_t i = 0; i < blocks.size(); ++i) blocks[i].position = positions[i];
  return topOf(blocks, positions);
}

size_t peakUse(std::span<const Block> blocks) {
  std::map<int64_t, size_t> changes;
  for (const Block& block : blocks) {
    changes[block.start] += block.bytes;
    changes[block.end + 1] -= block.bytes;
  }
  size_t peak = 0;
  for (size_t inUse = 0; const auto& [time, change] : changes) peak = std::max(peak, inUse += change);
  return peak;
}

}  // namespace dodiff
