#include "passes/autodiff/masked_gradient.h"

#include <dodiff/arithmetic.h>
#include <dodiff/logic.h>
#include <dodiff/shape.h>

#include "graph/build.h"
#include "graph/match.h"
#include "ops/support/known_ops.h"

namespace dodiff {
namespace {

bool isSame(const SDVariable& a, const SDVariable& b) { return Graph::of(a).idOf(a) == Graph::of(a).idOf(b); }

bool isNegationOf(const SDVariable& a, const SDVariable& b) {
  const ValueId original = Graph::of(b).idOf(b);
  return matches(a, m::op(kNot, m::same(&original)));
}

}  // namespace

SDVariable MaskedGradient::applied() const { return value && mask && !isApplied ? where(mask, value, 0) : value; }

SDVariable MaskedGradient::indicator() const { return broadcastTo(castTo(mask, value.dataType()), shape(value)); }

MaskedGradient MaskedGradient::summedTo(const SDVariable& operand) const {
  if (operand.hasRank() && typeOf(value) == typeOf(operand)) return *this;
  const SDVariable sizes = shape(operand);
  return {.value = sumTo(applied(), sizes),
          .mask = mask ? sumTo(indicator(), sizes) > 0 : SDVariable(),
          .mayDropRows = mayDropRows,
          .isApplied = true};
}

MaskedGradient MaskedGradient::summedToAssumed(const SDVariable& operand) const {
  if (!operand.hasRank() || operand.rank() == 0 || typeOf(value) != typeOf(operand)) return summedTo(operand);
  return {mask ? reshape(value, shape(operand)) : sumTo(value, shape(operand)), mask, mayDropRows, isApplied};
}

MaskedGradient operator+(const MaskedGradient& a, const MaskedGradient& b) {
  if (!a || !b) return a ? a : b;
  if (!a.mask || !b.mask || isNegationOf(a.mask, b.mask) || isNegationOf(b.mask, a.mask)) {
    return {a.applied() + b.applied()};
  }
  if (isSame(a.mask, b.mask)) return {a.value + b.value, a.mask, a.mayDropRows, a.isApplied && b.isApplied};
  return {.value = a.applied() + b.applied(),
          .mask = a.mask | b.mask,
          .mayDropRows = a.mayDropRows && b.mayDropRows,
          .isApplied = true};
}

}  // namespace dodiff
