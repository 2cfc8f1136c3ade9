#pragma once

#include <dodiff/sdvariable.h>

// Ops on the bits of integers, in two's complement. Operands broadcast and have one element type.

namespace dodiff::bitwise {

DODIFF_API SDVariable bitAnd(const Operand& a, const Operand& b);
DODIFF_API SDVariable bitOr(const Operand& a, const Operand& b);
DODIFF_API SDVariable bitXor(const Operand& a, const Operand& b);
DODIFF_API SDVariable bitNot(const SDVariable& x);

/// A count that is negative, or not below the number of bits, shifts all bits out.
DODIFF_API SDVariable leftShift(const Operand& x, const Operand& count);
/// Likewise. A signed type is filled with its sign bit.
DODIFF_API SDVariable rightShift(const Operand& x, const Operand& count);

// The bits that leave at one end enter at the other. Any count is taken modulo the number of bits.
DODIFF_API SDVariable leftShiftCyclic(const SDVariable& x, const Operand& count);
DODIFF_API SDVariable rightShiftCyclic(const SDVariable& x, const Operand& count);

/// How many bits differ, in all elements together, as i64.
DODIFF_API SDVariable bitsHammingDistance(const Operand& a, const Operand& b);

/// The same bits as another type, which may also be floating-point. Throws unless it is equally wide
/// and not bool. No gradient flows through it.
DODIFF_API SDVariable bitCast(const SDVariable& x, DType dtype);

}  // namespace dodiff::bitwise
