#pragma once

#include "graph/op_def.h"

namespace dodiff {

/// Operand 0 with operand 1 added to one slice of it. The other operands are those of `slice`. It occurs only in plans.
/// Its `eval` accepts a result in the memory of operand 0, and then touches only the slice.
extern const OpDef kAddToSlice;

/// The transpose of `slice`: zeros of a shape, with the data in one slice of them.
extern const OpDef kUnslice;

}  // namespace dodiff
