#include "passes/solvers/stopping.h"

#include <cmath>

#include <dodiff/grad.h>

#include "graph/support/lists.h"
#include "ops/math/mul_no_nan.h"
#include "ops/support/family.h"

namespace dodiff {

SolverStatus toSolverStatus(const Tensor& status) {
  const bool isCode = status.dataType() == DType::i32 && status.size() == 1;
  const int32_t code = isCode ? status.item<int32_t>() : -1;
  if (code < 0 || code > static_cast<int32_t>(SolverStatus::singular)) {
    fail("{} is not the status of one solver", status.toString());
  }
  return static_cast<SolverStatus>(code);
}

std::string toString(SolverStatus status) {
  switch (status) {
    case SolverStatus::converged:
      return "it converged";
    case SolverStatus::stepLimit:
      return "it used up its steps";
    case SolverStatus::stalled:
      return "no step helps, however short";
    case SolverStatus::notFinite:
      return "it met NaN or an infinity";
    case SolverStatus::singular:
      return "the Jacobian is singular";
  }
  fail("{} is not a solver's status", static_cast<int>(status));
}

void checkSolvable(std::string_view what, const SDVariable& x) {
  if (!isFloat(x.dataType()) || isHalf(x.dataType())) fail("{} must be f32 or f64, but is {}", what, typeOf(x));
}

double epsilonOf(DType dtype) {
  return dtype == DType::f64 ? std::numeric_limits<double>::epsilon() : std::numeric_limits<float>::epsilon();
}

Tolerances Tolerances::overriddenBy(std::optional<double> newRelative, std::optional<double> newAbsolute) const {
  const Tolerances chosen{newRelative.value_or(relative), newAbsolute.value_or(absolute)};
  if (!std::isfinite(chosen.relative) || chosen.relative < 0) {
    fail("relativeTolerance must be finite and not negative, but is {}", chosen.relative);
  }
  if (!std::isfinite(chosen.absolute) || chosen.absolute <= 0) {
    fail("absoluteTolerance must be finite and positive, but is {}", chosen.absolute);
  }
  return chosen;
}

SDVariable Tolerances::at(const SDVariable& magnitudes) const { return magnitudes * relative + absolute; }

SDVariable statusBeside(const SDVariable& neighbour, SolverStatus status) {
  return constantBeside(neighbour, Tensor::scalar(static_cast<int32_t>(status)));
}

Variables floatsOf(Variables values) {
  std::erase_if(values, [](const SDVariable& value) { return !isFloat(value.dataType()); });
  return values;
}

SDVariable nanUnless(const SDVariable& succeeded, const SDVariable& x, const Variables& inputs) {
  const auto nanUnlessZero = [](const SDVariable& factor) {
    return mulNoNan(factor, scalarLike(factor, std::numeric_limits<double>::quiet_NaN()));
  };
  const GradientRule toAllInputs = [&](const SDVariable& /*value*/, const SDVariable& gradient) {
    return mapped(inputs, [&](const SDVariable& input) {
      return nanUnlessZero(broadcastTo(castTo(sum(gradient), input.dataType()), shape(input)));
    });
  };
  // The exponential is its own derivative, so the NaN reaches every order.
  return where(succeeded, x, nanUnlessZero(exp(customGradient(zerosLike(x), inputs, toAllInputs))));
}

}  // namespace dodiff
