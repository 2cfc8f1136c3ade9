#pragma once

#include <memory>

#include "runtime/schedule/schedule.h"

namespace dodiff {

struct ArenaSize {
  size_t bytes = 0;
  /// The most that is in use at one time.
  size_t liveBytes = 0;
};

/// Gives each temporary and each step's scratch memory a place in one block, and returns the block's size.
/// Those that are never in use at the same time share memory, and a kernel writes over a dying input where it may.
ArenaSize layOutArena(Schedule& schedule);

/// The memory for one run at a time. It grows to fit the largest plan.
class Arena {
 public:
  /// What it held before is lost.
  std::byte* reserve(size_t bytes);

 private:
  std::shared_ptr<std::byte> memory_;
  size_t bytes_ = 0;
};

}  // namespace dodiff
