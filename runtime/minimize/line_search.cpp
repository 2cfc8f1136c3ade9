// Grows the step until an interval holds a point that meets the strong Wolfe conditions, and then shrinks that
// interval.

#include "runtime/minimize/line_search.h"

namespace dodiff::minimizers {
namespace {

constexpr double kSufficientDecrease = 1e-4;
constexpr double kCurvature = 0.9;
constexpr int kMaxTrials = 80;

/// The loss along the line, at one step.
struct Probe {
  double step = 0;
  double value = 0;
  double slope = 0;
};

/// Where the cubic through both probes has its minimum, as a share of the way from `low` to `high`. NaN if it has none.
double cubicMinimum(const Probe& low, const Probe& high, double noise) {
  const double width = high.step - low.step;
  // Values that rounding decides say nothing, which leaves the secant of the slopes.
  if (std::abs(high.value - low.value) <= noise) return low.slope / (low.slope - high.slope);
  const double first = low.slope * width;
  const double last = high.slope * width;
  const double theta = first + last - (3 * (high.value - low.value));
  const double root = std::sqrt((theta * theta) - (first * last));
  return 1 - ((last + root - theta) / (last - first + (2 * root)));
}

double stepBetween(const Probe& low, const Probe& high, double noise) {
  double share = cubicMinimum(low, high, noise);
  // While no step has helped, the first one may have been too long by many orders of magnitude.
  if (!std::isfinite(share)) share = low.step == 0 ? 0.1 : 0.5;
  return low.step + (std::clamp(share, 0.1, 0.9) * (high.step - low.step));
}

/// Whether a step of that length moves no element of the point by more than this share.
bool isWithinRounding(const Vector& point, double step, const Vector& direction, double share) {
  return std::ranges::equal(point, direction,
                            [&](double x, double d) { return std::abs(step * d) <= share * std::abs(x); });
}

}  // namespace

LineSearchResult searchLine(const Sampler& sample, const Sample& start, const Vector& direction, Noise shares) {
  const double noise = shares.value * std::abs(start.value);
  const Probe origin{0, start.value, dot(start.gradient, direction)};
  LineSearchResult result;
  // The lowest probe that decreases the loss enough, and one on the other side of the minimum.
  Probe low = origin;
  std::optional<Probe> high;
  for (int trials = 0; trials < kMaxTrials; ++trials) {
    const double step = high ? stepBetween(low, *high, noise) : std::max(1.0, 8 * low.step);
    Vector point = start.point;
    addScaled(point, step, direction);
    if (high && (step == low.step || step == high->step)) break;
    if (high && isWithinRounding(point, high->step - low.step, direction, shares.point)) break;

    Sample trial = sample(std::move(point));
    if (!trial.isFinite()) {
      high = {step, std::numeric_limits<double>::quiet_NaN()};
      continue;
    }
    const Probe probe{step, trial.value, dot(trial.gradient, direction)};
    if (probe.slope >= kCurvature * origin.slope) result.flatAt = std::min(result.flatAt, step);
    if (probe.value > std::min(origin.value + (kSufficientDecrease * step * origin.slope), low.value) + noise) {
      high = probe;
      continue;
    }
    if (std::abs(probe.slope) <= -kCurvature * origin.slope) return {std::move(trial), true, result.flatAt};
    if (probe.slope * (step - low.step) >= 0) high = low;
    low = probe;
    if (probe.value < origin.value - noise) result.found = std::move(trial);
  }
  result.isBlocked = high && std::isnan(high->value);
  return result;
}

}  // namespace dodiff::minimizers
