#include "ops/linalg/repeated_values.h"

#include <limits>

#include "graph/support/lists.h"
#include "ops/control_flow/body.h"
#include "ops/control_flow/ops.h"
#include "ops/support/family.h"
#include "ops/support/positions.h"

namespace dodiff {

SDVariable isWithinRounding(const SDVariable& gaps, const SDVariable& magnitudes) {
  const double epsilon =
      gaps.dataType() == DType::f64 ? std::numeric_limits<double>::epsilon() : std::numeric_limits<float>::epsilon();
  return abs(gaps) <= expandDims(normMax(magnitudes, {-1}, KeepDims::yes), {-1}) * (8 * epsilon);
}

SDVariable hasRepeats(const SDVariable& gaps, const SDVariable& magnitudes) {
  return any(isWithinRounding(gaps, magnitudes) & (diagonalNumbers(gaps) != 0), {-2, -1}, KeepDims::yes);
}

SDVariable withNanDerivative(const SDVariable& vectors, const SDVariable& x, const SDVariable& repeats) {
  const SDVariable slope = where(repeats, scalarLike(x, std::numeric_limits<double>::quiet_NaN()), 0);
  const SDVariable sizes = shape(x);
  const Closure rule = trace(Graph::of(x), {typeOf(vectors), typeOf(vectors)}, [&](const Variables& given) {
    const SDVariable& gradient = given[1];
    return Variables{gradient, broadcastTo(sum(gradient, {-2, -1}, KeepDims::yes) * slope, sizes)};
  });
  return applyAll(kCustomGradient, joined(Variables{vectors, vectors, x}, rule.captures), {{"inputs", int64_t{2}}},
                  {rule.region})[0];
}

}  // namespace dodiff
