#pragma once

// Norms are measured in units of the largest element, so no square overflows, and none that matters underflows.
// Gradients are scaled by way of that unit too, since `limit / norm` may be too small for their type.

#include <span>

#include <dodiff/sdvariable.h>
#include <dodiff/tensor.h>
#include <dodiff/training.h>

namespace dodiff {

/// How large an f32 or f64 gradient is.
struct Magnitude {
  DType dtype;
  /// The largest absolute value. Not finite if any element is not.
  double largest = 0;
  /// The sum of the squares after clipping by value, in units of the largest of those. Only for clipping by norm.
  double squares = 0;
};

/// After clipping by value, a gradient is divided by the one and multiplied by the other.
struct ClipScale {
  double divisor = 1;
  double factor = 1;
  /// No element of the result is larger in magnitude, rounding aside.
  double bound = 0;
};

inline bool clipsByNorm(const TrainingConfig& config) { return config.clipNorm > 0 || config.clipGlobalNorm > 0; }

/// A limit of 0 stands for none, here and below.
SDVariable clippedByValue(const SDVariable& gradient, double limit);
/// `Magnitude::squares`, given `Magnitude::largest`.
SDVariable relativeSquares(const SDVariable& gradient, const SDVariable& largest, double valueLimit);
/// The same two measures, for a gradient that is at hand.
Magnitude magnitudeOf(const Tensor& gradient, const TrainingConfig& config);

/// Fills `scales` so as to clip finite gradients by their own norms and by the global norm, as configured.
void findClipScales(std::span<const Magnitude> gradients, const TrainingConfig& config, std::span<ClipScale> scales);

}  // namespace dodiff
