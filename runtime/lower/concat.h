#pragma once

#include "runtime/schedule/lowering.h"

namespace dodiff {

Arrays lowerConcat(const LowerContext& c);

}  // namespace dodiff
