#pragma once

// Further elementwise ops that a few passes know by identity.

#include "graph/op_def.h"

namespace dodiff {

extern const OpDef kGt;
extern const OpDef kOr;
extern const OpDef kSquare;
extern const OpDef kTanh;

}  // namespace dodiff
