#pragma once

#include "graph/op_def.h"

namespace dodiff {

/// Its operands are the data, the target and, for the coordinates "tf_crop_and_resize", the region: all starts, then
/// all ends. A target of integers holds the new sizes of the axes, and one of floats their scales.
extern const OpDef kResize;
/// The transpose of `resize`. It has the sizes of that op's data after its own data, and then the same operands.
extern const OpDef kUnresize;

/// Adds a `resize` for data of any element type. Integers are rounded, and saturate.
SDVariable resizeAnyType(Variables operands, const Attributes& attributes);

}  // namespace dodiff
