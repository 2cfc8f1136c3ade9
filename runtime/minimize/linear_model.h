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
  size_t rank() const { return singularValues_.size(); }
  const Vector& columnNorms() const { return columnNorms_; }
  /// The diagonal of D. It is 0 for a column that has always been.
  const Vector& scales() const { return scales_; }

  /// The size of the residuals that a step acts on. Those that no variable changes do not count, however large.
  double exposure() const { return maxNorm(exposures_); }
  /// Whether, along each singular vector, the residuals that a step can remove are at most this share of those that it
  /// acts on, plus `noise`.
  bool isStationary(double share, double noise = 0) const;
  /// The same for the gradient (J D⁻¹)ᵀ r, which is also small along singular vectors that have little effect.
  bool hasSmallGradient(double share, double noise = 0) const;
  /// Whether, along each singular vector, the step removes at most this share of the squares that it acts on.
  bool isNegligible(const Vector& step, double share) const;

  /// The least damping for which the step is about as short as the radius.
  double dampingFor(double radius) const;
  /// The step that minimizes |r + J p|² + damping |D p|². Without damping, it is the Gauss-Newton step.
  Vector step(double damping) const { return stepAgainst(residuals_, damping); }
  /// The step against that part of the residuals after `step` which this model does not predict.
  Vector correction(const Vector& step, const Vector& residualsAfter, double damping) const;
  /// What the step should remove from the sum of squares, in units of the square of `exposure`.
  double predictedReduction(const Vector& step) const;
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
  /// |U|ᵀ |r|: the size of the terms of each projected residual.
  Vector exposures_;
};

}  // namespace dodiff::minimizers
