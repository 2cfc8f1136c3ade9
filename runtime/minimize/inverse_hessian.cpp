#include "runtime/minimize/inverse_hessian.h"

namespace dodiff::minimizers {

void InverseHessian::reset(Vector diagonal) {
  diagonal_ = std::move(diagonal);
  pairs_.clear();
}

void InverseHessian::update(Vector step, Vector change) {
  const double curvature = dot(step, change);
  if (!std::isnormal(curvature) || curvature < 0) return;
  pairs_.push_back({std::move(step), std::move(change), curvature});
  if (pairs_.size() > capacity_) pairs_.pop_front();
  updateDiagonal(pairs_.back());
}

/// Gilbert and Lemaréchal's update, which learns the scale of each element: the matrix is scaled to the curvature along
/// the step, and then its inverse takes the diagonal of a BFGS update.
void InverseHessian::updateDiagonal(const Pair& pair) {
  const auto& [s, y, curvature] = pair;
  double scale = 0;
  double length = 0;
  for (size_t i = 0; i < s.size(); ++i) {
    scale += y[i] / curvature * diagonal_[i] * y[i];
    length += s[i] / diagonal_[i] * s[i];
  }
  for (size_t i = 0; i < s.size(); ++i) {
    const double share = s[i] / diagonal_[i] * s[i] / length;
    const double updated = 1 / ((scale / diagonal_[i] * (1 - share)) + (y[i] / curvature * y[i]));
    if (std::isnormal(updated) && updated > 0) diagonal_[i] = updated;
  }
}

/// By the two-loop recursion.
Vector InverseHessian::times(Vector v) const {
  Vector weights(pairs_.size());
  for (size_t i = pairs_.size(); i-- > 0;) {
    weights[i] = dot(pairs_[i].step, v) / pairs_[i].curvature;
    addScaled(v, -weights[i], pairs_[i].change);
  }
  for (size_t i = 0; i < v.size(); ++i) v[i] *= diagonal_[i];
  for (size_t i = 0; i < pairs_.size(); ++i) {
    addScaled(v, weights[i] - (dot(pairs_[i].change, v) / pairs_[i].curvature), pairs_[i].step);
  }
  return v;
}

}  // namespace dodiff::minimizers
