#pragma once

#include "graph/op_def.h"

namespace dodiff {

extern const OpDef kPad;

/// The operands of `kPad` after the data. The axes may be left out.
enum PadOperand : uint8_t { kPadValue = 1, kPadBefore, kPadAfter, kPadAxes };

}  // namespace dodiff
