#pragma once

#include "runtime/schedule/dataflow.h"

namespace dodiff {

/// List scheduling for low memory, in linear time. A step that frees at least what it allocates, such as a weight's
/// gradient, runs as early as it can. One that allocates more, such as the expansion of a mask, runs just before its
/// first reader. Returns the given order unless that lowers the peak.
StepSequence orderSteps(const Dataflow& dataflow);

}  // namespace dodiff
