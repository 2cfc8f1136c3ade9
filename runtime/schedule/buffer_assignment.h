#pragma once

#include <cstddef>

#include "runtime/schedule/schedule.h"

namespace dodiff {

struct ArenaSize {
  size_t bytes = 0;
  /// The most that is live at one time, which is a lower bound for `bytes`.
  size_t liveBytes = 0;
};

/// Buffer assignment: gives each temporary and each step's scratch memory an offset in the arena, the one piece of
/// memory that a run needs. Buffers whose live ranges do not overlap share memory, and an output reuses the memory of
/// an input that dies in the same step, if the kernel can work in place.
ArenaSize assignBuffers(Schedule& schedule);

}  // namespace dodiff
