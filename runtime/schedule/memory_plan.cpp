#include "runtime/schedule/memory_plan.h"

#include <ranges>

#include "runtime/schedule/rematerialize.h"
#include "runtime/schedule/step_order.h"

namespace dodiff {
namespace {

/// A smaller arena is not worth the time that ordering adds to each new size, as for each token of a decoder.
constexpr size_t kLeastBytesToOrder = 1 << 20;

/// A schedule whose buffers are assigned.
struct Candidate {
  StepSequence sequence;
  Schedule schedule;
  ArenaSize arena;
};

Candidate assigned(const Dataflow& dataflow, StepSequence sequence) {
  Schedule schedule = dataflow.scheduleFor(sequence);
  const ArenaSize arena = assignBuffers(schedule);
  return {std::move(sequence), std::move(schedule), arena};
}

/// The first sequence that fits, or else the one with the smallest arena. An arena is at least the peak of the live
/// bytes, which takes less time to find.
Candidate rematerialized(const Dataflow& dataflow, Candidate best, size_t budget) {
  const auto consider = [&](const StepSequence& sequence) {
    Candidate candidate = assigned(dataflow, sequence);
    if (candidate.arena.bytes < best.arena.bytes) best = std::move(candidate);
  };
  std::vector<StepSequence> tooLarge;
  Rematerializer search(dataflow, best.sequence);
  while (best.arena.bytes > budget) {
    std::optional<StepSequence> sequence = search.next();
    if (!sequence) break;
    if (dataflow.peakBytes(*sequence) <= budget) {
      consider(*sequence);
    } else {
      tooLarge.push_back(std::move(*sequence));
    }
  }
  for (const StepSequence& sequence : tooLarge | std::views::reverse) {
    if (dataflow.peakBytes(sequence) >= best.arena.bytes) break;
    consider(sequence);
  }
  return best;
}

}  // namespace

MemoryPlan planMemory(Schedule& schedule, std::span<const Donation> donations, std::optional<size_t> budget) {
  const Schedule given = schedule;
  const ArenaSize arena = assignBuffers(schedule);
  if (arena.bytes < kLeastBytesToOrder && arena.bytes <= budget.value_or(SIZE_MAX)) return {arena, arena.bytes};

  const Dataflow dataflow(given, donations);
  Candidate best{dataflow.givenOrder(), std::move(schedule), arena};
  if (StepSequence order = orderSteps(dataflow); order != best.sequence) {
    Candidate ordered = assigned(dataflow, std::move(order));
    if (ordered.arena.bytes < arena.bytes) best = std::move(ordered);
  }
  MemoryPlan plan{.bytesWithoutRecomputing = best.arena.bytes};
  if (budget && best.arena.bytes > *budget) {
    best = rematerialized(dataflow, std::move(best), *budget);
    plan.repeats = dataflow.repeatsIn(best.sequence);
  }
  schedule = std::move(best.schedule);
  plan.arena = best.arena;
  return plan;
}

}  // namespace dodiff
