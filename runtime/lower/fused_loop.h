#pragma once

#include "runtime/schedule/lowering.h"

namespace dodiff {

/// Emits one loop that computes `body`, which meets the terms of `jit::Loop`.
Arrays lowerLoop(ScheduleBuilder& builder, const Region& body, const Arrays& inputs);

/// For a loop or a nest of loops.
Arrays lowerFusedLoop(const LowerContext& c);

}  // namespace dodiff
