#pragma once

#include "graph/print.h"
#include "runtime/plan/plan.h"

namespace dodiff {

/// For each node of the plan's graph: its kernels, and where they write. The plan has to outlive the result.
NodeNote planNotes(const Plan& plan);

/// One line with the numbers of kernels and the size of the arena.
std::string planTotals(const Plan& plan);

}  // namespace dodiff
