#pragma once

#include "graph/print/print.h"
#include "runtime/exec/plan.h"

namespace dodiff {

/// The plan's graph. Each node has a note with its kernels, their work, and where and how their results lie.
View viewOf(const Plan& plan);

}  // namespace dodiff
