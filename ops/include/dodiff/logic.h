#pragma once

#include <dodiff/sdvariable.h>

namespace dodiff {

// Comparisons give bool. With a NaN all are false but `neq`.
DODIFF_API SDVariable eq(const Operand& a, const Operand& b);
DODIFF_API SDVariable neq(const Operand& a, const Operand& b);
DODIFF_API SDVariable lt(const Operand& a, const Operand& b);
DODIFF_API SDVariable lte(const Operand& a, const Operand& b);
DODIFF_API SDVariable gt(const Operand& a, const Operand& b);
DODIFF_API SDVariable gte(const Operand& a, const Operand& b);

// These give bool, and take integers too.
DODIFF_API SDVariable isNaN(const SDVariable& x);
DODIFF_API SDVariable isInf(const SDVariable& x);
DODIFF_API SDVariable isFinite(const SDVariable& x);

DODIFF_API SDVariable logicalAnd(const Operand& a, const Operand& b);
DODIFF_API SDVariable logicalOr(const Operand& a, const Operand& b);
DODIFF_API SDVariable logicalXor(const Operand& a, const Operand& b);
DODIFF_API SDVariable logicalNot(const SDVariable& x);

/// `a` where the bool `condition` holds, else `b`. One of the two must be a variable.
/// The elementwise ops of a branch that is not taken add nothing to the gradient, not even NaN.
DODIFF_API SDVariable where(const SDVariable& condition, const Operand& a, const Operand& b);

/// Converts as `Tensor::castTo` does; returns x itself if it has that type. Gradients flow between floating-point
/// types.
DODIFF_API SDVariable castTo(const SDVariable& x, DType dtype);

inline SDVariable operator==(const Operand& a, const Operand& b) { return eq(a, b); }
inline SDVariable operator!=(const Operand& a, const Operand& b) { return neq(a, b); }
inline SDVariable operator<(const Operand& a, const Operand& b) { return lt(a, b); }
inline SDVariable operator<=(const Operand& a, const Operand& b) { return lte(a, b); }
inline SDVariable operator>(const Operand& a, const Operand& b) { return gt(a, b); }
inline SDVariable operator>=(const Operand& a, const Operand& b) { return gte(a, b); }
inline SDVariable operator&(const Operand& a, const Operand& b) { return logicalAnd(a, b); }
inline SDVariable operator|(const Operand& a, const Operand& b) { return logicalOr(a, b); }
inline SDVariable operator^(const Operand& a, const Operand& b) { return logicalXor(a, b); }
inline SDVariable operator~(const SDVariable& x) { return logicalNot(x); }

}  // namespace dodiff
