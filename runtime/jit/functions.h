#pragma once

// Elementary functions on lanes. Each is within a few ulp for all floats, and treats NaN, infinities, signed zeros and
// denormals as <cmath> does. docs/accuracy.md has the bounds.

#include "runtime/jit/expr.h"

namespace dodiff::jit {

Expr exp(Expr x);
/// A quicker `exp` for x ≤ 0 and NaN, as softmax has them. A result that would be denormal may be 0.
Expr expOfNonPositive(Expr x);
Expr expm1(Expr x);
Expr log(Expr x);
Expr log1p(Expr x);
Expr pow(Expr x, Expr y);
Expr fmod(Expr x, Expr y);

Expr sigmoid(Expr x);
Expr tanh(Expr x);
Expr atanh(Expr x);

Expr erf(Expr x);
Expr erfc(Expr x);
Expr sin(Expr x);
Expr cos(Expr x);
Expr tan(Expr x);
Expr atan(Expr x);
Expr atan2(Expr y, Expr x);

}  // namespace dodiff::jit
