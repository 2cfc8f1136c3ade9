#include "runtime/plan/arena.h"

#include <algorithm>
#include <optional>

#include "graph/fail.h"
#include "graph/memory.h"
#include "runtime/plan/lifetimes.h"

namespace dodiff {
namespace {

/// Memory that is in use from one step to another, for one temporary or several that replace each other.
struct Block {
  size_t bytes = 0;
  int64_t start = 0;
  int64_t end = 0;
  /// The positions to set once it has a place.
  std::vector<size_t*> tenants;
  size_t position = 0;
};

std::vector<Block> findBlocks(Schedule& schedule) {
  const Lifetimes lifetimes(schedule);
  std::vector<Block> blocks;
  // The block of each temporary, until another takes it over.
  std::vector<std::optional<size_t>> homes(schedule.buffers.size());
  const auto takeOver = [&](const Step& step, BufferId output) -> std::optional<size_t> {
    for (const Array& input : step.inputs) {
      const bool fits = homes[input.buffer] && schedule.buffers[input.buffer].bytes == schedule.buffers[output].bytes;
      if (fits && lifetimes.mayReplace(output, input.buffer)) return std::exchange(homes[input.buffer], std::nullopt);
    }
    return std::nullopt;
  };

  int64_t time = 0;
  for (Step& step : schedule.steps) {
    if (step.kernel.scratchBytes > 0)
      blocks.push_back({alignUp(step.kernel.scratchBytes), time, time, {&step.scratchPosition}});
    for (const Array& output : step.outputs) {
      Buffer& buffer = schedule.buffers[output.buffer];
      if (buffer.kind != Buffer::Kind::temporary) continue;
      const size_t home = takeOver(step, output.buffer).value_or(blocks.size());
      if (home == blocks.size()) blocks.push_back({alignUp(buffer.bytes), time});
      blocks[home].end = lifetimes.end(output.buffer);
      blocks[home].tenants.push_back(&buffer.position);
      homes[output.buffer] = home;
    }
    ++time;
  }
  return blocks;
}

/// The lowest position that is free throughout the block's time. `placed` is sorted by position.
size_t firstFit(const Block& block, const std::vector<const Block*>& placed) {
  size_t position = 0;
  for (const Block* other : placed) {
    if (other->position >= position + block.bytes) break;
    if (other->start <= block.end && block.start <= other->end)
      position = std::max(position, other->position + other->bytes);
  }
  return position;
}

}  // namespace

size_t layOutArena(Schedule& schedule) {
  std::vector<Block> blocks = findBlocks(schedule);
  // Large blocks go first, and the small ones fill the gaps between them.
  std::ranges::stable_sort(blocks, std::greater{}, &Block::bytes);
  std::vector<const Block*> placed;
  size_t total = 0;
  for (Block& block : blocks) {
    block.position = firstFit(block, placed);
    placed.insert(std::ranges::upper_bound(placed, block.position, {}, &Block::position), &block);
    for (size_t* tenant : block.tenants) *tenant = block.position;
    total = std::max(total, block.position + block.bytes);
    if (total > PTRDIFF_MAX) fail("the plan needs more memory than can be addressed");
  }
  return total;
}

std::byte* Arena::reserve(size_t bytes) {
  if (bytes > bytes_) {
    *this = {};
    memory_ = allocate(bytes);
    bytes_ = bytes;
  }
  return memory_.get();
}

}  // namespace dodiff
