// A scan over the requested times, with a loop of adaptive steps to each. Gradients go back through the accepted steps,
// whose sizes count as constants; only the last step to each time follows that time.

#include <array>

#include <dodiff/control_flow.h>
#include <dodiff/grad.h>
#include <dodiff/slicing.h>

#include "graph/support/lists.h"
#include "graph/transaction.h"
#include "ops/control_flow/body.h"
#include "ops/support/family.h"
#include "ops/support/operands.h"
#include "ops/support/require.h"
#include "passes/solvers/stopping.h"

namespace dodiff {
namespace {

/// A row of the Butcher tableau: when in the step a slope is taken, and the weights of the earlier slopes.
struct TableauRow {
  double node;
  std::array<double, 7> weights;
};

/// Dormand and Prince's pair 5(4). The last row is the solution, so its slope is the first of the next step.
constexpr std::array<TableauRow, 6> kTableau = {{
    {1.0 / 5, {1.0 / 5}},
    {3.0 / 10, {3.0 / 40, 9.0 / 40}},
    {4.0 / 5, {44.0 / 45, -56.0 / 15, 32.0 / 9}},
    {8.0 / 9, {19372.0 / 6561, -25360.0 / 2187, 64448.0 / 6561, -212.0 / 729}},
    {1, {9017.0 / 3168, -355.0 / 33, 46732.0 / 5247, 49.0 / 176, -5103.0 / 18656}},
    {1, {35.0 / 384, 0, 500.0 / 1113, 125.0 / 192, -2187.0 / 6784, 11.0 / 84}},
}};
/// The solution of order 5 less that of order 4.
constexpr std::array<double, 7> kErrorWeights = {71.0 / 57600,      0,          -71.0 / 16695, 71.0 / 1920,
                                                 -17253.0 / 339200, 22.0 / 525, -1.0 / 40};

SDVariable weightedSum(const Variables& slopes, const std::array<double, 7>& weights) {
  SDVariable total = slopes[0] * weights[0];
  for (size_t i = 1; i < slopes.size(); ++i) {
    if (weights[i] != 0) total += slopes[i] * weights[i];
  }
  return total;
}

/// The states of both loops.
struct Progress {
  static Progress of(const Variables& s) { return {s[0], s[1], s[2], s[3], s[4], s[5], s[6]}; }
  Variables list() const { return {t, y, slope, stepSize, steps, status, hasArrived}; }
  SDVariable hasFailed() const { return status != statusBeside(status, SolverStatus::converged); }

  SDVariable t;
  SDVariable y;
  SDVariable slope;
  /// The length of the next step, without its sign.
  SDVariable stepSize;
  SDVariable steps;
  /// `converged` until it fails.
  SDVariable status;
  /// Whether t is the requested time that the inner loop is heading for.
  SDVariable hasArrived;
};

/// `value`, with the derivatives of `twin`, which equals it. A run without derivatives does not compute the twin.
SDVariable differentiatedAs(const SDVariable& value, const SDVariable& twin) {
  return customGradient(stopGradient(value), {twin},
                        [](const SDVariable& /*value*/, const SDVariable& gradient) { return Variables{gradient}; });
}

class DormandPrince {
 public:
  DormandPrince(const Closure& dynamics, DType dtype, const OdeOptions& options)
      : dynamics_(dynamics),
        options_(options),
        tolerances_((dtype == DType::f64 ? Tolerances{1e-8, 1e-10} : Tolerances{1e-5, 1e-7})
                        .overriddenBy(options.relativeTolerance, options.absoluteTolerance)) {
    if (options.maxSteps < 1) fail("maxSteps must be at least 1, but is {}", options.maxSteps);
    if (!(options.maxStepSize > 0)) fail("maxStepSize must be positive, but is {}", options.maxStepSize);
  }

  /// The first step is one in which y changes by a hundredth. Later ones grow tenfold if they can.
  Progress start(const SDVariable& t, const SDVariable& y) const {
    const SDVariable slope = slopeAt(t, y);
    const SDVariable allowed = tolerances_.at(abs(y));
    const SDVariable magnitude = normMax(y / allowed);
    const SDVariable speed = normMax(slope / allowed);
    const SDVariable isTelling = (magnitude > 1e-5) & (speed > 1e-5) & isFinite(magnitude);
    return {.t = t,
            .y = y,
            .slope = slope,
            .stepSize = stopGradient(where(isTelling, magnitude / speed * 0.01, 1e-6)),
            .steps = constantBeside(t, Tensor::scalar<int64_t>(0)),
            .status = where(isFinite(t) & all(isFinite(y) & isFinite(slope)), statusBeside(t, SolverStatus::converged),
                            statusBeside(t, SolverStatus::notFinite)),
            .hasArrived = constantBeside(t, Tensor::scalar(true))};
  }

  /// It takes a step even if it is there already, since that step has the derivatives by the two times.
  Progress advance(Progress p, const SDVariable& target) const {
    const auto unlessFailed = [](const Progress& at, const SDVariable& fails, SolverStatus status) {
      return where(fails & ~at.hasFailed(), statusBeside(fails, status), at.status);
    };
    const auto goesOn = [&](const Variables& states) {
      const Progress at = Progress::of(states);
      return ~(at.hasArrived | at.hasFailed()) & (at.steps < options_.maxSteps);
    };
    p.hasArrived = constantBeside(target, Tensor::scalar(false));
    p.status = unlessFailed(p, ~isFinite(target), SolverStatus::notFinite);
    p = Progress::of(whileLoop(p.list(), goesOn,
                               [&](const Variables& states) { return next(Progress::of(states), target).list(); }));
    p.status = unlessFailed(p, ~p.hasArrived, SolverStatus::stepLimit);
    return p;
  }

 private:
  struct Step {
    SDVariable y;
    SDVariable slope;
    SDVariable error;
  };

  SDVariable slopeAt(const SDVariable& t, const SDVariable& y) const { return dynamics_(Graph::of(t), {t, y})[0]; }

  Step step(const Progress& from, const SDVariable& h) const {
    Variables slopes = {from.slope};
    SDVariable y;
    for (const TableauRow& row : kTableau) {
      y = from.y + h * weightedSum(slopes, row.weights);
      slopes.push_back(slopeAt(from.t + h * row.node, y));
    }
    return {y, slopes.back(), h * weightedSum(slopes, kErrorWeights)};
  }

  /// The largest error over what is allowed. It is infinite for a step that is not finite.
  SDVariable errorRatio(const SDVariable& before, const Step& trial) const {
    const SDVariable ratios = abs(trial.error) / tolerances_.at(maximum(abs(before), abs(trial.y)));
    return normMax(where(isFinite(trial.y) & isFinite(ratios), ratios, std::numeric_limits<double>::infinity()));
  }

  Progress next(const Progress& p, const SDVariable& target) const {
    const SDVariable shortest = abs(p.t) * (4 * epsilonOf(p.t.dataType())) + std::numeric_limits<float>::min();
    const SDVariable length = maximum(minimum(p.stepSize, options_.maxStepSize), shortest);
    const SDVariable distance = target - p.t;
    const SDVariable isLast = abs(distance) <= length;
    // The step is the one that t can really make, so that its rounding does not add up.
    const SDVariable ahead = p.t + sign(distance) * length;
    const SDVariable h = where(isLast, distance, stopGradient(ahead - p.t));

    const Step trial = step(p, h);
    const SDVariable ratio = errorRatio(p.y, trial);
    const SDVariable isAccepted = ratio <= 1;
    // A rejected step may be NaN, which a gradient of 0 would not cancel. So a step of length 0 stands in for it.
    const SDVariable taken = where(isAccepted, h, 0);
    const Step twin = step(p, taken);

    const SDVariable hasArrived = isAccepted & isLast;
    const SDVariable proposed = abs(h) * clipByValue(pow(ratio, -0.2) * 0.9, 0.2, 10);
    const SDVariable failure =
        where(isInf(ratio), statusBeside(h, SolverStatus::notFinite), statusBeside(h, SolverStatus::stalled));
    return {.t = where(hasArrived, target, p.t + taken),
            .y = differentiatedAs(where(isAccepted, trial.y, p.y), twin.y),
            .slope = differentiatedAs(where(isAccepted, trial.slope, p.slope), twin.slope),
            .stepSize = stopGradient(where(hasArrived, maximum(proposed, length), proposed)),
            .steps = p.steps + 1,
            .status = where(~isAccepted & (length <= shortest), failure, p.status),
            .hasArrived = hasArrived};
  }

  const Closure& dynamics_;
  OdeOptions options_;
  Tolerances tolerances_;
};

/// All that depends on neither t nor y stays outside, and is computed once.
Closure traceDynamics(const Dynamics& dynamics, const SDVariable& initial) {
  const Traced traced = [&](const Variables& arguments) {
    const SDVariable slope = dynamics(arguments[0], arguments[1]);
    if (!canMatch(typeOf(slope), typeOf(initial))) {
      fail("the state is {}, but its derivative is {}", typeOf(initial), typeOf(slope));
    }
    return Variables{typeOf(slope) == typeOf(initial) ? slope : reshape(slope, shape(arguments[1]))};
  };
  return trace(Graph::of(initial), {Type{initial.dataType(), Shape{}}, typeOf(initial)}, traced,
               [](const Node&) { return true; });
}

/// Returns a token for the check that has to wait if the number of times is free.
SDVariable checkTimes(const SDVariable& times, DType dtype) {
  const bool isVector = times.hasRank() && times.rank() == 1 && times.getShape()[0] != 0;
  if (!isVector || times.dataType() != dtype) {
    fail("the times must be a vector of {} that begins with the initial time, but are {}", dtype, typeOf(times));
  }
  return assertAll(size(times) > 0, "odeint got no initial time");
}

}  // namespace

Trajectory odeint(const Dynamics& dynamics, const SDVariable& initial, const SDVariable& times,
                  const OdeOptions& options) {
  Transaction transaction(Graph::of(initial));
  const auto build = [&] {
    checkSolvable("the state", initial);
    const SDVariable y0 = guarded(initial, checkTimes(times, initial.dataType()));
    const SDVariable t0 = sum(stridedSlice(times, {0}, {1}, {1}));
    const Closure closure = traceDynamics(dynamics, initial);
    const DormandPrince method(closure, initial.dataType(), options);
    const ScanBody interval = [&](const Variables& states, const Variables& target) {
      const Progress p = method.advance(Progress::of(states), target[0]);
      return ScanResult{p.list(), {p.y, p.hasArrived}};
    };
    const Progress first = method.start(t0, y0);
    const ScanResult all = scan(first.list(), {stridedSlice(times, {1}, {INT64_MAX}, {1})}, interval);
    const Progress last = Progress::of(all.states);
    const SDVariable isReached = reshape(all.outputs[1], joinSizes({-1, onesLike(shape(initial))}));
    const Variables inputs = joined(Variables{initial, times}, floatsOf(closure.captures));
    const SDVariable states = concat({expandDims(y0, {0}), nanUnless(isReached, all.outputs[0], inputs)}, 0);
    return Variables{states, ~last.hasFailed(), last.status, last.steps, last.t, last.y};
  };
  const Variables results = transaction.commit(withContext([] { return "odeint"; }, build));
  return {results[0], results[1], results[2], results[3], results[4], results[5]};
}

}  // namespace dodiff
