#pragma once

#include <deque>

#include "runtime/minimize/vectors.h"

namespace dodiff::minimizers {

/// L-BFGS's estimate of the inverse Hessian: a diagonal matrix, corrected by the latest steps.
class InverseHessian {
 public:
  explicit InverseHessian(size_t capacity) : capacity_(capacity) {}

  bool hasSteps() const { return !pairs_.empty(); }
  /// Forgets the steps, and starts from this positive diagonal.
  void reset(Vector diagonal);
  /// Takes a step and the change of the gradient over it, unless the loss does not curve upwards there.
  void update(Vector step, Vector change);
  Vector times(Vector v) const;

 private:
  struct Pair {
    Vector step;
    Vector change;
    double curvature;
  };

  void updateDiagonal(const Pair& pair);

  size_t capacity_;
  Vector diagonal_;
  std::deque<Pair> pairs_;
};

}  // namespace dodiff::minimizers
