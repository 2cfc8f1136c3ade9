#pragma once

#include "graph/op_def.h"

namespace dodiff {

extern const OpDef kMulNoNan;

/// `tangent * slope`, but 0 wherever the tangent is, even if the slope is infinite or NaN there: what does not move
/// moves nothing else. Forward mode calls this a strong zero.
SDVariable mulNoNan(const SDVariable& tangent, const SDVariable& slope);

}  // namespace dodiff
