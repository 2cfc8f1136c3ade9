#include "runtime/schedule/buffer_assignment.h"

#include <algorithm>
#include <optional>

#include "graph/tensor/memory.h"
#include "runtime/schedule/liveness.h"
#include "runtime/schedule/red_zones.h"
#include "runtime/schedule/storage_allocation.h"

namespace dodiff {
namespace {

/// What a schedule needs of the arena: an allocation for each step's scratch memory, and one for each temporary or
/// chain of temporaries that overwrite each other in place.
struct ArenaRequests {
  explicit ArenaRequests(Schedule& schedule) : allocationOf_(schedule.buffers.size()) {
    const Liveness liveness(schedule);
    int64_t time = 0;
    for (Step& step : schedule.steps) {
      if (step.kernel().scratchBytes > 0)
        users.emplace_back(add(step.kernel().scratchBytes, time), &step.scratchPosition);
      const std::span inputs = schedule.inputsOf(step);
      for (const Location& output : schedule.outputsOf(step)) {
        Buffer& buffer = schedule.buffers[output.buffer];
        if (buffer.kind != Buffer::Kind::temporary) continue;
        const auto dying = std::ranges::find_if(inputs, [&](const Location& input) {
          return allocationOf_[input.buffer] && schedule.buffers[input.buffer].bytes == buffer.bytes &&
                 liveness.mayReplace(output.buffer, input.buffer);
        });
        const size_t index = dying != inputs.end() ? *std::exchange(allocationOf_[dying->buffer], std::nullopt)
                                                   : add(buffer.bytes, time);
        allocations[index].end = liveness.end(output.buffer);
        users.emplace_back(index, &buffer.position);
        allocationOf_[output.buffer] = index;
      }
      ++time;
    }
  }

  /// The bytes that each allocation includes before and after its contents.
  size_t redZone = hasMemoryChecks() ? kGuardBytes : 0;
  std::vector<Allocation> allocations;
  /// The index of an allocation, and a field of the schedule that is to get its offset.
  std::vector<std::pair<size_t, size_t*>> users;

 private:
  size_t add(size_t bytes, int64_t time) {
    allocations.push_back({alignUp(bytes) + (2 * redZone), time, time});
    return allocations.size() - 1;
  }

  /// For each temporary, its allocation, until another temporary takes that over.
  std::vector<std::optional<size_t>> allocationOf_;
};

}  // namespace

ArenaSize assignBuffers(Schedule& schedule) {
  ArenaRequests requests(schedule);
  const size_t liveBytes = peakLiveBytes(requests.allocations);
  const size_t bytes = assignOffsets(requests.allocations, liveBytes);
  for (const auto& [index, position] : requests.users)
    *position = requests.allocations[index].offset + requests.redZone;
  if (requests.redZone > 0) addRedZoneChecks(schedule);
  return {bytes, liveBytes};
}

}  // namespace dodiff
