#pragma once

#include "graph/print/print.h"
#include "runtime/exec/plan.h"

namespace dodiff {

/// Such as "1.5 MB".
std::string withPrefix(double count, std::string_view unit);

/// The plan's graph. Each node has a note with its kernels, their work, and where and how their results lie.
View viewOf(const Plan& plan);

}  // namespace dodiff
