#pragma once

// A lane holds a bool as a mask, and any other element as it is stored, with zeros above it.

#include <dodiff/dtype.h>

#include "runtime/jit/lane.h"

namespace dodiff::jit {

Lane fromMemory(Lane stored, DType dtype);
Lane toMemory(Lane value, DType dtype);

constexpr bool isSignedInteger(DType dtype) { return dtype >= DType::i8 && dtype <= DType::i64; }
/// The same integer over the whole lane.
Lane extended(Lane value, DType dtype);
/// The reverse, which drops the bits that do not fit.
Lane wrapped(Lane value, DType dtype);

bool canCast(DType from, DType to);
Lane cast(Lane value, DType from, DType to);

}  // namespace dodiff::jit
