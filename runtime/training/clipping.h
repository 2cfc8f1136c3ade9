#pragma once

#include <span>

#include <dodiff/sdvariable.h>
#include <dodiff/training.h>

namespace dodiff {

/// A finite f32 or f64 gradient.
struct Gradient {
  SDVariable values;
  /// The largest absolute value, as a scalar.
  SDVariable peak;
};

/// Applies the configuration's limits. No element grows.
void clip(std::span<Gradient> gradients, const TrainingConfig& config);

}  // namespace dodiff
