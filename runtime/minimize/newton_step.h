#pragma once

#include "runtime/minimize/line_search.h"

namespace dodiff::minimizers {

struct NewtonStep {
  Vector change;
  /// By how much it should lower the loss.
  double gain = 0;
};

/// Estimates the Newton step by conjugate gradients, within Steihaug's trust region: no element changes by much more
/// than its own size. The curvature comes from gradients at points that differ from `at` by the share `spacing`. So it
/// sees the way along a valley or off a plateau even where rounding hides that in the loss.
NewtonStep estimateNewtonStep(const Sampler& sample, const Sample& at, double spacing);

}  // namespace dodiff::minimizers
