#include "runtime/minimize/newton_step.h"

namespace dodiff::minimizers {
namespace {

constexpr size_t kMaxIterations = 20;

Vector product(Vector a, const Vector& b) {
  for (size_t i = 0; i < a.size(); ++i) a[i] *= b[i];
  return a;
}

Vector scaled(Vector x, double factor) {
  for (double& element : x) element *= factor;
  return x;
}

}  // namespace

NewtonStep estimateNewtonStep(const Sampler& sample, const Sample& at, double spacing) {
  // Directions and gradients are in units of the point's own elements.
  const auto gradientAfter = [&](double length, const Vector& direction) {
    Vector point = at.point;
    addScaled(point, length, product(direction, at.point));
    return product(sample(std::move(point)).gradient, at.point);
  };
  NewtonStep step{Vector(at.point.size())};
  Vector gradient = product(at.gradient, at.point);
  Vector direction = scaled(gradient, -1);
  for (size_t i = 0; i < std::min(2 * at.point.size(), kMaxIterations) && maxNorm(direction) > 0; ++i) {
    const Vector unit = scaled(direction, 1 / maxNorm(direction));
    const Vector bend = scaled(difference(gradientAfter(spacing, unit), gradientAfter(-spacing, unit)), 0.5 / spacing);
    const double descent = -dot(gradient, unit);
    if (!allFinite(bend) || !(descent > 0)) break;
    const double length = descent / std::max(dot(unit, bend), descent);
    addScaled(step.change, length, product(unit, at.point));
    step.gain += length * descent / 2;
    if (length == 1) break;
    const double before = norm(gradient);
    addScaled(gradient, length, bend);
    direction = difference(scaled(direction, std::pow(norm(gradient) / before, 2)), gradient);
  }
  return step;
}

}  // namespace dodiff::minimizers
