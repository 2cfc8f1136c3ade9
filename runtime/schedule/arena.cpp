#include "runtime/schedule/arena.h"

#include <algorithm>
#include <optional>

#include "graph/tensor/memory.h"
#include "runtime/schedule/buffer_assignment.h"
#include "runtime/schedule/guards.h"
#include "runtime/schedule/liveness.h"

namespace dodiff {
namespace {

/// A block for each step's scratch memory, and for each temporary or several that replace each other.
struct Blocks {
  explicit Blocks(Schedule& schedule) : homes_(schedule.buffers.size()) {
    const Liveness liveness(schedule);
    int64_t time = 0;
    for (Step& step : schedule.steps) {
      if (step.kernel.scratchBytes > 0)
        tenants.emplace_back(add(step.kernel.scratchBytes, time), &step.scratchPosition);
      for (const Array& output : step.outputs) {
        Buffer& buffer = schedule.buffers[output.buffer];
        if (buffer.kind != Buffer::Kind::temporary) continue;
        const auto dying = std::ranges::find_if(step.inputs, [&](const Array& input) {
          return homes_[input.buffer] && schedule.buffers[input.buffer].bytes == buffer.bytes &&
                 liveness.mayReplace(output.buffer, input.buffer);
        });
        const size_t home =
            dying != step.inputs.end() ? *std::exchange(homes_[dying->buffer], std::nullopt) : add(buffer.bytes, time);
        blocks[home].end = liveness.end(output.buffer);
        tenants.emplace_back(home, &buffer.position);
        homes_[output.buffer] = home;
      }
      ++time;
    }
  }

  /// On each side of a block's contents.
  size_t margin = hasMemoryChecks() ? kGuardBytes : 0;
  std::vector<Block> blocks;
  /// A block, and a position to set once that has a place.
  std::vector<std::pair<size_t, size_t*>> tenants;

 private:
  size_t add(size_t bytes, int64_t time) {
    blocks.push_back({alignUp(bytes) + (2 * margin), time, time});
    return blocks.size() - 1;
  }

  /// The block of each temporary, until another takes it over.
  std::vector<std::optional<size_t>> homes_;
};

}  // namespace

ArenaSize layOutArena(Schedule& schedule) {
  Blocks found(schedule);
  const size_t bytes = pack(found.blocks);
  for (const auto& [block, position] : found.tenants) *position = found.blocks[block].position + found.margin;
  if (found.margin > 0) guardSteps(schedule);
  return {bytes, peakUse(found.blocks)};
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
