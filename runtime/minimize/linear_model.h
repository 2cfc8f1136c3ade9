#pragma once

#include "graph/op_def.h"
#include "runtime/minimize/vectors.h"

namespace dodiff::minimizers {

/// The linearized residuals r + J p at one point, as the SVD of J D⁻¹. The diagonal matrix D holds the largest norm
/// that each column of J has had. With the SVD, the step for any damping is a sum over the singular values, so the
/// normal equations are never formed.
///
/// Steps are in the basis of the right singular vectors, and in units of D. Singular values that rounding decides are
/// left out, so no step goes where the residuals do not change.
class LinearModel {
 public:
  /// The graph that computes what the constructor takes.
  static Variables formula(const SDVariable& residuals, const SDVariable& point, const SDVariable& earlierScales);
  LinearModel(std::vector<Vector> outputs, const Vector& residuals, double epsilon);

  bool isFinite() const { return isFinite_; }
  const Vector& columnNorms() const { return columnNorms_; }
  /// The diagonal of D. It is 0 for a column that has always been.
  const Vector& scales() const { return scales_; }

  /// The norm of the part of the residuals that a step can remove.
  double reducibleNorm() const { return norm(residuals_); }
  /// That of (J D⁻¹)ᵀ r.
  double gradientNorm() const;

  /// The least damping for which the step is about as short as the radius.
  double dampingFor(double radius) const;
  /// The step that minimizes |r + J p|² + damping |D p|². Without damping, it is the Gauss-Newton step.
  Vector step(double damping) const { return stepAgainst(residuals_, damping); }
  /// The step against that part of the residuals after `step` which this model does not predict.
  Vector correction(const Vector& step, const Vector& residualsAfter, double damping) const;
  /// The share of the sum of squares that the step should remove. `total` is the norm of all residuals.
  double predictedReduction(const Vector& step, double total) const;
  /// The change of the point.
  Vector unscaled(const Vector& step) const;

 private:
  /// In the basis of the left singular vectors.
  Vector projected(const Vector& residuals) const;
  Vector stepAgainst(Vector projection, double damping) const;
  double dampedSquare(size_t i, double damping) const { return (singularValues_[i] * singularValues_[i]) + damping; }

  Vector columnNorms_;
  Vector scales_;
  Vector singularValues_;
  /// The singular vectors, as the columns of row-major matrices with rows of `rowLength_`.
  Vector left_;
  Vector right_;
  size_t rowLength_;
  bool isFinite_;
  /// Projected.
  Vector residuals_;
};

}  // namespace dodiff::minimizers
