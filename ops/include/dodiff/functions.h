#pragma once

#include <dodiff/sdvariable.h>

// Elementwise functions of floating-point values, with the special cases of their namesakes in <cmath>.

namespace dodiff {

DODIFF_API SDVariable sqrt(const SDVariable& x);
/// 1 / sqrt(x).
DODIFF_API SDVariable rsqrt(const SDVariable& x);
DODIFF_API SDVariable exp(const SDVariable& x);
DODIFF_API SDVariable expm1(const SDVariable& x);
DODIFF_API SDVariable log(const SDVariable& x);
DODIFF_API SDVariable log1p(const SDVariable& x);
DODIFF_API SDVariable sin(const SDVariable& x);
DODIFF_API SDVariable cos(const SDVariable& x);
DODIFF_API SDVariable tan(const SDVariable& x);
DODIFF_API SDVariable asin(const SDVariable& x);
DODIFF_API SDVariable acos(const SDVariable& x);
DODIFF_API SDVariable atan(const SDVariable& x);
/// The angle of the point (x, y). Its gradients at the origin are 0.
DODIFF_API SDVariable atan2(const Operand& y, const Operand& x);
DODIFF_API SDVariable sinh(const SDVariable& x);
DODIFF_API SDVariable cosh(const SDVariable& x);
DODIFF_API SDVariable tanh(const SDVariable& x);
DODIFF_API SDVariable asinh(const SDVariable& x);
DODIFF_API SDVariable acosh(const SDVariable& x);
DODIFF_API SDVariable atanh(const SDVariable& x);
DODIFF_API SDVariable erf(const SDVariable& x);
DODIFF_API SDVariable erfc(const SDVariable& x);

}  // namespace dodiff
