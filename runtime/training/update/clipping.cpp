#include "runtime/training/update/clipping.h"

#include <algorithm>
#include <cfloat>

#include <dodiff/arithmetic.h>
#include <dodiff/functions.h>
#include <dodiff/logic.h>
#include <dodiff/reduce.h>

namespace dodiff {
namespace {

/// A scalar, as a divisor of that type.
SDVariable asDivisor(const SDVariable& scalar, DType dtype) {
  return maximum(castTo(scalar, dtype), dtype == DType::f64 ? DBL_MIN : FLT_MIN);
}

/// The norm is measured in units of the largest element, so no square overflows, and none that matters underflows.
/// The gradients are scaled by way of that unit too, since `limit / norm` may be too small for their type.
void clipJointNorm(std::span<Gradient> gradients, double limit) {
  const bool hasF64 =
      std::ranges::any_of(gradients, [](const Gradient& g) { return g.maxAbs.dataType() == DType::f64; });
  const DType wide = hasF64 ? DType::f64 : DType::f32;
  SDVariable unit = asDivisor(gradients[0].maxAbs, wide);
  for (const Gradient& g : gradients.subspan(1)) unit = maximum(unit, castTo(g.maxAbs, wide));

  SDVariable squares;
  for (const Gradient& g : gradients) {
    const SDVariable part = castTo(squaredNorm(g.values / asDivisor(unit, g.values.dataType())), wide);
    squares = squares ? squares + part : part;
  }
  const SDVariable largestUnit = limit / sqrt(squares);
  const SDVariable divisor = where(unit > largestUnit, unit, 1);
  const SDVariable factor = where(unit > largestUnit, largestUnit, 1);
  for (Gradient& g : gradients) {
    const DType dtype = g.values.dataType();
    for (SDVariable* x : {&g.values, &g.maxAbs}) *x = *x / asDivisor(divisor, dtype) * castTo(factor, dtype);
  }
}

}  // namespace

void clip(std::span<Gradient> gradients, const TrainingConfig& config) {
  const double limit = config.clipValue;
  for (Gradient& g : gradients) {
    if (limit > 0) g = {minimum(maximum(g.values, -limit), limit), minimum(g.maxAbs, limit)};
    if (config.clipNorm > 0) clipJointNorm({&g, 1}, config.clipNorm);
  }
  if (config.clipGlobalNorm > 0) clipJointNorm(gradients, config.clipGlobalNorm);
}

}  // namespace dodiff
