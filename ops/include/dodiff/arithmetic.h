#pragma once

#include <dodiff/sdvariable.h>

// Like all ops, these add a node to their operands' graph, and throw if the operands' types or shapes do not fit.
// Operands broadcast as in NumPy and have one element type. Integers wrap on overflow.

namespace dodiff {

DODIFF_API SDVariable add(const Operand& a, const Operand& b);
DODIFF_API SDVariable sub(const Operand& a, const Operand& b);
DODIFF_API SDVariable mul(const Operand& a, const Operand& b);
/// Integer division truncates, and by zero throws when it runs.
DODIFF_API SDVariable div(const Operand& a, const Operand& b);
/// b - a.
DODIFF_API SDVariable rsub(const Operand& a, const Operand& b);
/// b / a.
DODIFF_API SDVariable rdiv(const Operand& a, const Operand& b);
/// The base's gradient is 0 where the exponent is 0. The exponent's is 0 where the base is 0, unless it is negative.
DODIFF_API SDVariable pow(const Operand& base, const Operand& exponent);
/// NaN if either is. Equal operands share the gradient.
DODIFF_API SDVariable maximum(const Operand& a, const Operand& b);
DODIFF_API SDVariable minimum(const Operand& a, const Operand& b);
/// What a truncating division leaves over: it has the sign of a. For integers, a divisor of zero throws when it runs.
DODIFF_API SDVariable fmod(const Operand& a, const Operand& b);
/// What a division that rounds down leaves over: it has the sign of b, like Python's `%`.
DODIFF_API SDVariable floorMod(const Operand& a, const Operand& b);
/// minimum(maximum(x, low), high), except that x gets the whole gradient where it equals a bound.
DODIFF_API SDVariable clipByValue(const SDVariable& x, const Operand& low, const Operand& high);

DODIFF_API SDVariable neg(const SDVariable& x);
/// The gradient at 0 is 0.
DODIFF_API SDVariable abs(const SDVariable& x);
/// -1, 0 or 1; NaN for NaN.
DODIFF_API SDVariable sign(const SDVariable& x);
DODIFF_API SDVariable square(const SDVariable& x);
DODIFF_API SDVariable cube(const SDVariable& x);
DODIFF_API SDVariable reciprocal(const SDVariable& x);

// These give whole numbers of x's type, and a gradient of 0.
DODIFF_API SDVariable floor(const SDVariable& x);
DODIFF_API SDVariable ceil(const SDVariable& x);
/// Ties go to the even number.
DODIFF_API SDVariable round(const SDVariable& x);

inline SDVariable operator+(const Operand& a, const Operand& b) { return add(a, b); }
inline SDVariable operator-(const Operand& a, const Operand& b) { return sub(a, b); }
inline SDVariable operator*(const Operand& a, const Operand& b) { return mul(a, b); }
inline SDVariable operator/(const Operand& a, const Operand& b) { return div(a, b); }
inline SDVariable operator-(const SDVariable& x) { return neg(x); }

// These point the handle at a new value. The graph's values never change.
inline SDVariable& operator+=(SDVariable& a, const Operand& b) { return a = a + b; }
inline SDVariable& operator-=(SDVariable& a, const Operand& b) { return a = a - b; }
inline SDVariable& operator*=(SDVariable& a, const Operand& b) { return a = a * b; }
inline SDVariable& operator/=(SDVariable& a, const Operand& b) { return a = a / b; }

}  // namespace dodiff
