#pragma once

// A lane holds a bool as a mask, and any other element of up to 32 bits as it is stored.

#include <dodiff/dtype.h>

#include "runtime/fused/lane.h"

namespace dodiff::fused {

inline bool fitsLane(DType dtype) { return byteSize(dtype) <= sizeof(float); }

Lane fromMemory(Lane stored, DType dtype);
Lane toMemory(Lane value, DType dtype);

bool canCast(DType from, DType to);
Lane cast(Lane value, DType from, DType to);

}  // namespace dodiff::fused
