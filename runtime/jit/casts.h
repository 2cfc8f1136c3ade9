#pragma once

// Conversions between element types. A lane holds a bool as a mask, and any other element as its stored bits,
// zero-extended.

#include <dodiff/dtype.h>

#include "runtime/jit/expr.h"

namespace dodiff::jit {

/// Between the bits in memory and that form. Only bools differ.
Expr fromMemory(Expr stored, DType dtype);
Expr toMemory(Expr value, DType dtype);

constexpr bool isSignedInteger(DType dtype) { return dtype >= DType::i8 && dtype <= DType::i64; }
/// Sign-extends a signed integer to the whole lane.
Expr extended(Expr value, DType dtype);
/// Truncates an integer to the type's width.
Expr wrapped(Expr value, DType dtype);

bool canCast(DType from, DType to);
Expr cast(Expr value, DType from, DType to);

}  // namespace dodiff::jit
