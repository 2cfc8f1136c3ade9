#pragma once

#include "runtime/schedule/lowering.h"

namespace dodiff {

/// Emits the kernel of one `jit::Loop`, whose conditions `body` has to meet.
Arrays lowerLoop(ScheduleBuilder& builder, const Region& body, const Arrays& inputs);

/// Lowers a `fused_loop` node. Its region is the body of one loop, or holds further such nodes that form a nest.
Arrays lowerFusedLoop(const LowerContext& c);

}  // namespace dodiff
