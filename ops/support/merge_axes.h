#pragma once

#include <dodiff/sdvariable.h>

namespace dodiff {

/// Reshapes the axes from `begin` up to `end` into one. If there are none, it has size 1.
SDVariable mergeAxes(const SDVariable& x, int64_t begin, int64_t end);

}  // namespace dodiff
