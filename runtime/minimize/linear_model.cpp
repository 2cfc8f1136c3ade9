#include "runtime/minimize/linear_model.h"

#include <dodiff/grad.h>
#include <dodiff/linalg.h>

#include "ops/support/family.h"

namespace dodiff::minimizers {

Variables LinearModel::formula(const SDVariable& residuals, const SDVariable& point, const SDVariable& earlierScales) {
  const SDVariable j = jacobian(castTo(residuals, DType::f64), point);
  const auto dividedBy = [&](const SDVariable& divisors) { return j / where(divisors == 0, 1, divisors); };
  const SDVariable largest = normMax(j, {0});
  const SDVariable columnNorms = largest * norm2(dividedBy(largest), {0});
  const SDVariable scales = maximum(earlierScales, columnNorms);
  const linalg::Svd svd = linalg::svd(dividedBy(scales));
  // Rounding in U would let a large residual that no variable changes into the steps.
  const SDVariable left = where(any(j != 0, {1}, KeepDims::yes), svd.u, 0);
  return {columnNorms, scales, svd.s, left, svd.v};
}

LinearModel::LinearModel(std::vector<Vector> outputs, const Vector& residuals, double epsilon)
    : columnNorms_(std::move(outputs[0])),
      scales_(std::move(outputs[1])),
      singularValues_(std::move(outputs[2])),
      left_(std::move(outputs[3])),
      right_(std::move(outputs[4])),
      rowLength_(singularValues_.size()),
      isFinite_(allFinite(columnNorms_) && allFinite(singularValues_)) {
  const double floor = maxNorm(singularValues_) * epsilon * 4;
  std::erase_if(singularValues_, [&](double value) { return !(value > floor); });
  residuals_ = projected(residuals);
  exposures_.resize(residuals_.size());
  for (size_t row = 0; row < residuals.size(); ++row) {
    for (size_t i = 0; i < exposures_.size(); ++i)
      exposures_[i] += std::abs(residuals[row] * left_[(row * rowLength_) + i]);
  }
}

bool LinearModel::isStationary(double share, double noise) const {
  return std::ranges::equal(residuals_, exposures_, [&](double residual, double terms) {
    return std::abs(residual) <= (share * terms) + noise;
  });
}

bool LinearModel::hasSmallGradient(double share, double noise) const {
  for (size_t i = 0; i < residuals_.size(); ++i) {
    if (std::abs(singularValues_[i] * residuals_[i]) > (share * exposures_[i]) + noise) return false;
  }
  return true;
}

bool LinearModel::isNegligible(const Vector& step, double share) const {
  for (size_t i = 0; i < step.size(); ++i) {
    if (std::abs(singularValues_[i] * step[i] / exposures_[i] * residuals_[i]) > share * exposures_[i]) return false;
  }
  return true;
}

/// By Newton's method on the reciprocal of the step's length, which is nearly linear in the damping.
double LinearModel::dampingFor(double radius) const {
  constexpr int kMaxIterations = 50;
  double damping = 0;
  for (int iteration = 0; iteration < kMaxIterations; ++iteration) {
    const Vector found = step(damping);
    const double length = norm(found);
    if (length <= 1.05 * radius) break;
    double slope = 0;
    for (size_t i = 0; i < found.size(); ++i) slope += std::pow(found[i] / length, 2) / dampedSquare(i, damping);
    damping += ((length / radius) - 1) / slope;
  }
  return damping;
}

Vector LinearModel::correction(const Vector& step, const Vector& residualsAfter, double damping) const {
  Vector surprise = projected(residualsAfter);
  for (size_t i = 0; i < step.size(); ++i) surprise[i] -= residuals_[i] + (singularValues_[i] * step[i]);
  return stepAgainst(std::move(surprise), damping);
}

double LinearModel::predictedReduction(const Vector& step) const {
  const double total = exposure();
  double reduction = 0;
  for (size_t i = 0; i < step.size(); ++i) {
    const double change = singularValues_[i] * step[i] / total;
    reduction -= change * ((2 * residuals_[i] / total) + change);
  }
  return reduction;
}

Vector LinearModel::unscaled(const Vector& step) const {
  Vector change(scales_.size());
  for (size_t j = 0; j < change.size(); ++j) {
    const double* row = right_.data() + (j * rowLength_);
    if (scales_[j] > 0) change[j] = std::inner_product(step.begin(), step.end(), row, 0.0) / scales_[j];
  }
  return change;
}

Vector LinearModel::projected(const Vector& residuals) const {
  Vector projection(singularValues_.size());
  for (size_t row = 0; row < residuals.size(); ++row) {
    for (size_t i = 0; i < projection.size(); ++i) projection[i] += residuals[row] * left_[(row * rowLength_) + i];
  }
  return projection;
}

Vector LinearModel::stepAgainst(Vector projection, double damping) const {
  for (size_t i = 0; i < projection.size(); ++i) projection[i] *= -singularValues_[i] / dampedSquare(i, damping);
  return projection;
}

}  // namespace dodiff::minimizers
