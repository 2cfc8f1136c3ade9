#pragma once

#include "runtime/schedule/schedule.h"

namespace dodiff {

/// Has each step poison the temporaries and the scratch memory that it is about to write, and throw if it writes beside
/// them. The arena has to leave `kGuardBytes` around each.
void addRedZoneChecks(Schedule& schedule);

}  // namespace dodiff
