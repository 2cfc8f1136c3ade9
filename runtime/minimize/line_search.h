#pragma once

#include <functional>
#include <limits>
#include <optional>

#include "runtime/minimize/vectors.h"

namespace dodiff::minimizers {

/// The loss and its gradient at a point.
struct Sample {
  bool isFinite() const { return std::isfinite(value) && allFinite(gradient) && allFinite(point); }

  Vector point;
  double value = 0;
  Vector gradient;
};

using Sampler = std::function<Sample(Vector point)>;

struct LineSearchResult {
  /// A point that meets the strong Wolfe conditions or, failing that, the lowest one below the start.
  std::optional<Sample> found;
  bool meetsWolfe = false;
  /// The shortest step at which the slope had flattened or turned. The minimum along the line is not far beyond it.
  double flatAt = std::numeric_limits<double>::infinity();
  /// Whether NaN or an infinity kept it from going further.
  bool isBlocked = false;
};

/// Differences up to these shares of the loss, and of an element of the point, count as rounding.
struct Noise {
  double value;
  double point;
};

/// Searches from `start` along a direction of descent, and tries the whole direction first. Where noise hides the
/// descent in the values, the slopes go on guiding it.
LineSearchResult searchLine(const Sampler& sample, const Sample& start, const Vector& direction, Noise shares);

}  // namespace dodiff::minimizers
