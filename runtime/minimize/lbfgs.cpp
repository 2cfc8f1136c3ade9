#include <dodiff/grad.h>
#include <dodiff/reduce.h>

#include "graph/support/fail.h"
#include "runtime/minimize/inverse_hessian.h"
#include "runtime/minimize/line_search.h"
#include "runtime/minimize/methods.h"
#include "runtime/minimize/newton_step.h"

namespace dodiff::minimizers {
namespace {

constexpr Verdict kSmallGradient{SolverStatus::converged, "the gradient is within its tolerance"};
constexpr Verdict kOnlyRounding{SolverStatus::converged, "only rounding still changes the loss"};

/// The least number of roundings that a loss is thought to have.
constexpr double kRoundings = 4;

/// Tells when neither the loss nor the gradient falls any more.
class Stagnation {
 public:
  bool persistsAt(const Sample& sample, double noise) {
    constexpr int kPatience = 10;
    const double gradient = maxNorm(sample.gradient);
    if (sample.value >= value_ - noise && gradient > gradient_ / 2) return ++idleSteps_ >= kPatience;
    gradient_ = sample.value < value_ - noise ? gradient : std::min(gradient_, gradient);
    value_ = std::min(value_, sample.value);
    idleSteps_ = 0;
    return false;
  }

 private:
  double value_ = std::numeric_limits<double>::infinity();
  double gradient_ = std::numeric_limits<double>::infinity();
  int idleSteps_ = 0;
};

class Descent {
 public:
  Descent(Problem& problem, const Lbfgs& options)
      : problem_(problem),
        options_(options),
        tolerance_(options.gradientTolerance.value_or(problem.isF64() ? 1e-9 : 1e-6)),
        inverseHessian_(static_cast<size_t>(options.history)),
        current_(sample(problem.start())) {}

  Minimum run() {
    if (!current_.isFinite())
      return result({SolverStatus::notFinite, "the loss or its gradient is not finite at the start"});
    goal_ = tolerance_ * std::min(1.0, maxNorm(current_.gradient));
    Verdict verdict = descend(Vector(current_.point.size(), 1));
    // An estimate that has gone wrong, or elements of very different sizes, can hide the way on. So it starts anew,
    // with steps that are relative to each element and plain ones in turns, until neither helps.
    for (int round = 0, idleRounds = 0; idleRounds < 2 && !meetsGoal() && iterations_ < options_.maxIterations;
         ++round) {
      const double before = current_.value;
      const Verdict again = descend(round % 2 == 0 ? squaredMagnitudes() : Vector(current_.point.size(), 1));
      const bool hasHelped = current_.value < before - (problem_.resolution() * std::abs(before));
      if (hasHelped || again.status == SolverStatus::converged) verdict = again;
      idleRounds = hasHelped ? 0 : idleRounds + 1;
    }
    // One line says little about the other directions.
    if (verdict.reason == kOnlyRounding.reason && !meetsGoal()) {
      const NewtonStep step =
          estimateNewtonStep(std::bind_front(&Descent::sample, this), current_, problem_.resolution());
      // This gain comes from gradients alone, which resolve more than the values do.
      if (!isHiddenByRounding(16 * step.gain, maxNorm(step.change))) verdict = kLacksPrecision;
    }
    return result(verdict);
  }

 private:
  Sample sample(Vector point) {
    std::vector<Vector> outputs = problem_.run(0, {&point});
    problem_.record(point, outputs[0][0]);
    return {std::move(point), outputs[0][0], std::move(outputs[1])};
  }

  bool meetsGoal() const { return maxNorm(current_.gradient) <= goal_; }

  /// Relative to the largest, and never 0.
  Vector squaredMagnitudes() const {
    const double largest = maxNorm(current_.point);
    Vector squares = current_.point;
    for (double& x : squares) x = largest > 0 ? std::pow(std::max(std::abs(x) / largest, problem_.epsilon()), 2) : 1;
    return squares;
  }

  /// Iterates from this estimate of the inverse Hessian for as long as that makes progress.
  Verdict descend(Vector diagonal) {
    inverseHessian_.reset(std::move(diagonal));
    Stagnation stagnation;
    while (!meetsGoal()) {
      if (iterations_ == options_.maxIterations) return {SolverStatus::stepLimit, "it reached maxIterations"};
      const Vector direction = nextDirection();
      LineSearchResult line = search(direction);
      if (!line.found) return verdictWithoutProgress(line, direction);
      inverseHessian_.update(difference(line.found->point, current_.point),
                             difference(line.found->gradient, current_.gradient));
      current_ = std::move(*line.found);
      ++iterations_;
      if (stagnation.persistsAt(current_, kRoundings * problem_.epsilon() * std::abs(current_.value))) {
        return verdictWithoutProgress(line, direction);
      }
    }
    return kSmallGradient;
  }

  /// The quasi-Newton step. Before the first update nothing tells its length, which is then 1.
  Vector nextDirection() const {
    Vector direction = inverseHessian_.times(current_.gradient);
    const double length = inverseHessian_.hasSteps() ? 1 : norm(direction);
    for (double& element : direction) element /= -length;
    return direction;
  }

  /// Terms that cancel make a loss noisier than its size suggests. So where the slopes show a minimum that the values
  /// do not, it allows for more noise.
  LineSearchResult search(const Vector& direction) {
    if (!allFinite(direction) || !(dot(direction, current_.gradient) < 0)) return {};
    while (true) {
      LineSearchResult line = searchLine(std::bind_front(&Descent::sample, this), current_, direction, noise_);
      if (line.meetsWolfe || std::isinf(line.flatAt) || noise_.value == problem_.resolution()) return line;
      noise_.value = std::min(1000 * noise_.value, problem_.resolution());
    }
  }

  /// Whether rounding may hide a step: in the loss, or in the variables.
  bool isHiddenByRounding(double gain, double distance) const {
    return gain <= problem_.resolution() * std::abs(current_.value) ||
           distance <= problem_.resolution() * maxNorm(current_.point);
  }

  /// It may be at a minimum if the last line had one so near that rounding hides it.
  Verdict verdictWithoutProgress(const LineSearchResult& line, const Vector& direction) const {
    if (maxNorm(current_.gradient) <= tolerance_ && std::isfinite(line.flatAt)) return kSmallGradient;
    const double gain = line.flatAt * std::abs(dot(direction, current_.gradient));
    if (isHiddenByRounding(gain, line.flatAt * maxNorm(direction))) return kOnlyRounding;
    if (line.isBlocked)
      return {SolverStatus::notFinite, "the loss falls towards points where it or its gradient is not finite"};
    return {SolverStatus::stalled,
            "no step down the gradient lowers the loss; it may not be smooth, or its gradient may be wrong"};
  }

  Minimum result(const Verdict& verdict) {
    if (verdict.status == SolverStatus::converged) problem_.prefer(current_.point, current_.value);
    return problem_.result(verdict, iterations_);
  }

  Problem& problem_;
  const Lbfgs& options_;
  double tolerance_;
  InverseHessian inverseHessian_;
  Sample current_;
  /// The gradient at which it stops.
  double goal_ = 0;
  Noise noise_{kRoundings * problem_.epsilon(), problem_.epsilon() / 2};
  int64_t iterations_ = 0;
};

}  // namespace

std::vector<Variables> lbfgsFormulas(const SDVariable& loss, const SDVariable& point) {
  return {{sum(loss), grad(loss, point)}};
}

Minimum lbfgs(Problem& problem, const Lbfgs& options) {
  checkOptions(options.maxIterations, "gradientTolerance", options.gradientTolerance);
  if (options.history < 1) fail("history must be at least 1, but is {}", options.history);
  return Descent(problem, options).run();
}

}  // namespace dodiff::minimizers
