#pragma once

// Conversions between element types. A lane holds a bool as a mask, and any other element as its stored bits,
// zero-extended.

#include <dodiff/dtype.h>

#include "runtime/jit/lane.h"

namespace dodiff::jit {

/// Between the bits in memory and that form. Only bools differ.
Lane fromMemory(Lane stored, DType dtype);
Lane toMemory(Lane value, DType dtype);

constexpr bool isSignedInteger(DType dtype) { return dtype >= DType::i8 && dtype <= DType::i64; }
/// Sign-extends a signed integer to the whole lane.
Lane extended(Lane value, DType dtype);
/// Truncates an integer to the type's width.
Lane wrapped(Lane value, DType dtype);

bool canCast(DType from, DType to);
Lane cast(Lane value, DType from, DType to);

}  // namespace dodiff::jit
