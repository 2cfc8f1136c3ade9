#pragma once

#include "graph/op_def.h"

namespace dodiff {

extern const OpDef kProd;
extern const OpDef kCumsum;

}  // namespace dodiff
