#pragma once

#include "graph/print.h"
#include "runtime/plan/plan.h"

namespace dodiff {

/// The plan's graph. Each node has a note with its kernels, their work, and where and how their results lie.
View viewOf(const Plan& plan);

}  // namespace dodiff
