#pragma once

#include "runtime/schedule/schedule.h"

namespace dodiff {

/// For tests, since sanitizers cannot see into JIT code. Wraps each kernel so that it first poisons the temporaries and
/// the scratch memory that it is about to write, and throws if it has written into the red zones around them. Buffer
/// assignment has to leave `kGuardBytes` on each side for these.
void addRedZoneChecks(Schedule& schedule);

}  // namespace dodiff
