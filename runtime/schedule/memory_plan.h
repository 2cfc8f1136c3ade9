#pragma once

#include <optional>

#include "runtime/schedule/buffer_assignment.h"
#include "runtime/schedule/linker.h"

namespace dodiff {

struct MemoryPlan {
  bool isRecomputed(size_t step) const { return !repeats.empty() && repeats[step]; }

  ArenaSize arena;
  /// What the arena would take if no step ran twice.
  size_t bytesWithoutRecomputing = 0;
  /// For each step, whether it repeats an earlier one. Empty if none does.
  std::vector<bool> repeats;
};

/// Orders the steps to free memory early, rematerializes until the arena is within the budget, and assigns the buffers.
/// If it cannot meet the budget, the arena has the size of the least budget that it can meet.
MemoryPlan planMemory(Schedule& schedule, std::span<const Donation> donations, std::optional<size_t> budget);

}  // namespace dodiff
