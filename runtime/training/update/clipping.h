#pragma once

#include <span>

#include <dodiff/sdvariable.h>
#include <dodiff/training.h>

namespace dodiff {

/// A finite f32 or f64 gradient.
struct Gradient {
  SDVariable values;
  /// The largest absolute value, as a scalar.
  SDVariable maxAbs;
};

/// Clips by value, by each gradient's norm and by the global norm, as configured. No element grows in magnitude.
void clip(std::span<Gradient> gradients, const TrainingConfig& config);

}  // namespace dodiff
