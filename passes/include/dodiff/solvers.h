#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <string>

#include <dodiff/sdvariable.h>

// Solvers that are part of the graph, in f32 or f64. Their functions are traced as those of <dodiff/control_flow.h>
// are: they may use any value from outside, and gradients of any order reach those too. Each throws, and adds nothing,
// if a type, a shape or an option does not fit. A failure to converge never throws.

namespace dodiff {

/// Why a solver stopped. In a graph it is an i32 scalar.
enum class SolverStatus : uint8_t {
  converged,  ///< It met its tolerances. An integrator reached the last time.
  stepLimit,  ///< It used up its iterations or steps.
  stalled,    ///< No step helps, however short.
  notFinite,  ///< It met NaN or an infinity, which no shorter step avoids.
  singular,   ///< The Jacobian at the guess has no inverse.
};

/// The status that a run gave. Throws if the tensor holds none.
DODIFF_API SolverStatus toSolverStatus(const Tensor& status);
/// For people, such as "no step helps, however short".
DODIFF_API std::string toString(SolverStatus status);

struct RootOptions {
  /// The last Newton step of each element is at most `absoluteTolerance + relativeTolerance * |x|`, apart from what it
  /// does against residuals that are only rounding. By default 1e-8 and 1e-12 in f64, and 1e-4 and 1e-6 in f32.
  std::optional<double> relativeTolerance = {};
  std::optional<double> absoluteTolerance = {};
  int64_t maxIterations = 100;
};

struct Root {
  /// With the type of the guess. Unless the search converged, it is NaN, and so are its derivatives.
  SDVariable value;
  /// A bool scalar.
  SDVariable converged;
  SDVariable status;
  /// An i64 scalar.
  SDVariable iterations;
  /// The best point so far, also after a failure. It has no gradient.
  SDVariable best;
};

/// The x near `guess` at which `function`, which returns as many elements as it takes, is zero: by Newton's method,
/// damped with a backtracking line search. The root is differentiated implicitly, and not through the iterations.
DODIFF_API Root findRoot(const std::function<SDVariable(const SDVariable& x)>& function, const SDVariable& guess,
                         const RootOptions& options = {});

struct OdeOptions {
  /// The estimated error of each element in each step is at most `absoluteTolerance + relativeTolerance * |y|`.
  /// By default 1e-8 and 1e-10 in f64, and 1e-5 and 1e-7 in f32.
  std::optional<double> relativeTolerance = {};
  std::optional<double> absoluteTolerance = {};
  /// For the whole trajectory. Rejected steps count too.
  int64_t maxSteps = 100'000;
  double maxStepSize = std::numeric_limits<double>::infinity();
};

struct Trajectory {
  /// The state at each time, along a new axis 0. At a time that was not reached it is NaN, and so are its derivatives.
  SDVariable states;
  /// A bool scalar: whether all times were reached.
  SDVariable converged;
  SDVariable status;
  /// An i64 scalar.
  SDVariable steps;
  /// How far it came, also after a failure.
  SDVariable lastTime;
  SDVariable lastState;
};

/// Given the scalar t and the state y, returns dy/dt in the type of y.
using Dynamics = std::function<SDVariable(const SDVariable& t, const SDVariable& y)>;

/// Integrates from the state `initial` at `times[0]` to each of the other times, which may rise or fall: by Dormand and
/// Prince's explicit Runge-Kutta method of order 5, with adaptive steps. `times` is a vector of the state's element
/// type, and has a gradient too.
DODIFF_API Trajectory odeint(const Dynamics& dynamics, const SDVariable& initial, const SDVariable& times,
                             const OdeOptions& options = {});

}  // namespace dodiff
