#pragma once

#include <dodiff/sdvariable.h>

// Special functions of floating-point values, element by element. Each is NaN outside its domain.
// docs/special-functions.md gives their accuracy.

namespace dodiff {

/// log |Γ(x)|. It is infinite at 0 and at the negative integers.
DODIFF_API SDVariable lgamma(const SDVariable& x);
/// The derivative of `lgamma`. It is NaN at the negative integers.
DODIFF_API SDVariable digamma(const SDVariable& x);
/// The derivative of `digamma` of that order: a whole number from 0 on, which gets no gradient.
DODIFF_API SDVariable polygamma(const Operand& order, const SDVariable& x);
/// The inverse of `erf`, from -1 to 1.
DODIFF_API SDVariable erfinv(const SDVariable& x);

// The shape parameters a and b are positive and finite. These three have derivatives of any order by x, and up to the
// second by the shape parameters.

/// The regularized lower incomplete gamma function P(a, x), for x from 0 on: the gamma distribution's CDF.
DODIFF_API SDVariable igamma(const Operand& a, const Operand& x);
/// The upper one, Q(a, x) = 1 - P(a, x), which keeps its digits where P is near 1.
DODIFF_API SDVariable igammac(const Operand& a, const Operand& x);
/// The regularized incomplete beta function I_x(a, b), for x from 0 to 1: the beta distribution's CDF.
DODIFF_API SDVariable betainc(const Operand& a, const Operand& b, const Operand& x);

}  // namespace dodiff
