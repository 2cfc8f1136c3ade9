#pragma once

// The options and the result of `SameDiff::minimize` and `SameDiff::leastSquares`.

#include <cstdint>
#include <optional>
#include <string>

#include <dodiff/solvers.h>

namespace dodiff {

/// Limited-memory BFGS, with a line search for the strong Wolfe conditions.
struct Lbfgs {
  int64_t maxIterations = 1000;
  /// It has converged once no element of the gradient is larger, or once only rounding changes the loss and an estimate
  /// of the Newton step promises no more. For a first gradient below 1, the tolerance is relative to that. By default
  /// 1e-9, or 1e-6 if the loss or a variable is f32.
  std::optional<double> gradientTolerance = {};
  /// How many steps it remembers. Each takes 16 bytes for each element of the variables.
  int64_t history = 10;
};

/// Levenberg and Marquardt's method, with a trust region and the SVD of the Jacobian, whose columns it scales.
struct LevenbergMarquardt {
  int64_t maxIterations = 1000;
  /// It has converged once a Gauss-Newton step would change the residuals that it acts on, or each element of the
  /// variables, by at most this share, or once only rounding changes the sum. By default 1e-10, or 1e-6 if the
  /// residuals or a variable are f32.
  std::optional<double> tolerance = {};
};

struct Minimum {
  /// Whether it converged.
  explicit operator bool() const { return status == SolverStatus::converged; }

  SolverStatus status = SolverStatus::converged;
  /// For people, such as "the gradient is within its tolerance".
  std::string reason;
  /// The loss, or the sum of the squared residuals, at the variables' new values.
  double value = 0;
  int64_t iterations = 0;
  /// At how many points the loss or the residuals were computed.
  int64_t evaluations = 0;
};

}  // namespace dodiff
