// Levenberg and Marquardt's method in Moré's form: each step minimizes the linearized residuals within a trust region,
// |D p| <= radius. A step that disappoints gets a second-order correction, which bends it along a curved valley.

#include "graph/build.h"
#include "graph/graph.h"
#include "ops/support/operands.h"
#include "runtime/minimize/linear_model.h"
#include "runtime/minimize/methods.h"

namespace dodiff::minimizers {
namespace {

constexpr size_t kResidualsGraph = 0;
constexpr size_t kModelGraph = 1;

// How much of its predicted reduction a step has to achieve to be taken, to keep the radius, and to widen it.
constexpr double kAcceptable = 1e-4;
constexpr double kFair = 0.25;
constexpr double kGood = 0.75;

double weightedNorm(Vector x, const Vector& weights) {
  for (size_t i = 0; i < x.size(); ++i) x[i] *= weights[i];
  return norm(x);
}

struct Iterate {
  Vector point;
  Vector residuals;
  double residualNorm = std::numeric_limits<double>::infinity();
};

/// By how much the sum of squares falls, in units of the square of `unit`. Taking the difference of each residual first
/// keeps the digits that a large one would cost the two sums.
double reduction(const Iterate& from, const Iterate& to, double unit) {
  if (!std::isfinite(to.residualNorm)) return -std::numeric_limits<double>::infinity();
  double total = 0;
  for (size_t i = 0; i < from.residuals.size(); ++i) {
    const double before = from.residuals[i];
    const double after = to.residuals[i];
    if (before != after) total += (before - after) / unit * ((before + after) / unit);
  }
  return total;
}

class TrustRegion {
 public:
  TrustRegion(Problem& problem, const LevenbergMarquardt& options)
      : problem_(problem),
        options_(options),
        tolerance_(options.tolerance.value_or(problem.isF64() ? 1e-10 : 1e-6)),
        current_(evaluate(problem.start())),
        largest_(current_.point.size()) {}

  Minimum run() {
    Verdict verdict = descend();
    // Scales from far away can hide a variable, so it stops only where new ones find no way on either.
    while (verdict.status != SolverStatus::stepLimit && hasStaleScales()) {
      const Iterate before = current_;
      const Verdict again = descend();
      if (!(reduction(before, current_, model_->exposure()) > 2 * problem_.resolution())) break;
      verdict = again;
    }
    keepCurrent();
    return problem_.result(verdict, iterations_);
  }

 private:
  /// It is the best point, but the sums of squares that `record` compares may lack the digits or the range to show it.
  void keepCurrent() { problem_.prefer(current_.point, std::pow(current_.residualNorm, 2)); }

  Iterate evaluate(Vector point) {
    Vector residuals = std::move(problem_.run(kResidualsGraph, {&point, &point})[0]);
    const double length = allFinite(point) ? norm(residuals) : std::numeric_limits<double>::quiet_NaN();
    problem_.record(point, length * length);
    return {std::move(point), std::move(residuals), length};
  }

  LinearModel linearize(const Iterate& at, const Vector& scales) const {
    return {problem_.run(kModelGraph, {&at.point, &scales}), at.residuals, problem_.epsilon()};
  }

  bool hasStaleScales() const {
    const auto isFresh = [](double scale, double length) { return length == 0 || scale < 10 * length; };
    return model_ && model_->isFinite() && !std::ranges::equal(model_->scales(), model_->columnNorms(), isFresh);
  }

  /// Goes on from the current point with new scales.
  Verdict descend() {
    if (!std::isfinite(current_.residualNorm))
      return {SolverStatus::notFinite, "the residuals are not finite at the start"};
    if (current_.residualNorm == 0) return {SolverStatus::converged, "the residuals are zero"};
    model_ = linearize(current_, Vector(current_.point.size()));
    if (!model_->isFinite()) return {SolverStatus::notFinite, "the Jacobian is not finite at the start"};
    // The first step may be as large as the point, unless that is next to nothing.
    radius_ = weightedNorm(current_.point, model_->scales());
    if (radius_ < 1e-3 * model_->exposure()) radius_ = model_->exposure();
    while (true) {
      for (size_t i = 0; i < largest_.size(); ++i) largest_[i] = std::max(largest_[i], std::abs(current_.point[i]));
      largestRank_ = std::max(largestRank_, model_->rank());
      if (const char* reason = reasonForConvergence()) return {SolverStatus::converged, reason};
      if (iterations_ == options_.maxIterations) return {SolverStatus::stepLimit, "it reached maxIterations"};
      if (const std::optional<Verdict> verdict = takeStep()) return *verdict;
      ++iterations_;
    }
  }

  /// Null if it has not converged.
  const char* reasonForConvergence() const {
    if (current_.residualNorm == 0) return "the residuals are zero";
    if (model_->isStationary(tolerance_)) {
      return "no step would change the residuals by more than the tolerance";
    }
    const Vector change = model_->unscaled(model_->step(0));
    for (size_t i = 0; i < change.size(); ++i) {
      // An element on its way to 0 is measured against what it has been.
      const double magnitude = std::abs(current_.point[i]) + (tolerance_ * largest_[i]);
      if (!(std::abs(change[i]) <= tolerance_ * magnitude)) return nullptr;
    }
    return "no step would change a variable by more than the tolerance";
  }

  Vector pointAfter(const Vector& step) const {
    Vector point = current_.point;
    addScaled(point, 1, model_->unscaled(step));
    return point;
  }

  double reductionAt(const Iterate& trial) const { return reduction(current_, trial, model_->exposure()); }

  /// The trial, or the corrected one if that is better.
  Iterate corrected(Iterate trial, const Vector& step, double damping) {
    Vector longer = model_->correction(step, trial.residuals, damping);
    if (!(norm(longer) < norm(step) / 4)) return trial;
    addScaled(longer, 1, step);
    Iterate second = evaluate(pointAfter(longer));
    return reductionAt(second) > reductionAt(trial) ? std::move(second) : std::move(trial);
  }

  /// Shrinks the region until a step within it lowers the residuals. Returns a verdict if none does.
  std::optional<Verdict> takeStep() {
    while (true) {
      const double damping = model_->dampingFor(radius_);
      const Vector step = model_->step(damping);
      const double predicted = model_->predictedReduction(step);
      Vector point = pointAfter(step);
      if (!(predicted > 0) || model_->isNegligible(step, problem_.epsilon() / 16) || point == current_.point)
        return verdictWithoutProgress();

      Iterate trial = evaluate(std::move(point));
      if (reductionAt(trial) < kGood * predicted) trial = corrected(std::move(trial), step, damping);
      const double agreement = reductionAt(trial) / predicted;
      std::optional<LinearModel> next;
      if (agreement > kAcceptable) next = linearize(trial, model_->scales());
      const bool isTaken = next && (next->isFinite() || trial.residualNorm == 0);
      if (!isTaken || agreement < kFair) {
        radius_ = norm(step) / 4;
      } else if (agreement > kGood) {
        radius_ = std::max(radius_, 2 * norm(step));
      }
      if (isTaken) {
        current_ = std::move(trial);
        model_ = std::move(next);
        keepCurrent();
        return std::nullopt;
      }
      isBlocked_ = next || !std::isfinite(trial.residualNorm) || (isBlocked_ && predicted < problem_.resolution());
    }
  }

  /// It is at a minimum if the Gauss-Newton step promises no more than rounding hides: that of the sum of squares, or
  /// that of the terms from which the residuals are computed. At a minimum where the Jacobian loses its rank, only the
  /// gradient is small. But so it is along a narrow valley, and f32 has too few digits to tell the two apart.
  Verdict verdictWithoutProgress() const {
    const double share = std::sqrt(problem_.resolution());
    const double noise = 16 * problem_.epsilon() * weightedNorm(current_.point, model_->columnNorms());
    const bool isFlat = model_->hasSmallGradient(share, noise + std::sqrt(4 * noise * model_->exposure()));
    // The residuals along a singular vector that rounding has taken from the model may still be reducible.
    const bool seesAll = model_->rank() == largestRank_ || model_->exposure() <= noise;
    if ((seesAll && model_->isStationary(share, noise)) || (isFlat && problem_.isF64())) {
      return {SolverStatus::converged, "only rounding still changes the residuals"};
    }
    if (isFlat) return kLacksPrecision;
    if (isBlocked_) {
      return {SolverStatus::notFinite, "the residuals fall towards points where they or their Jacobian are not finite"};
    }
    return {SolverStatus::stalled,
            "no step lowers the residuals; they may not be smooth, or their Jacobian may be wrong"};
  }

  Problem& problem_;
  const LevenbergMarquardt& options_;
  double tolerance_;
  Iterate current_;
  /// The largest magnitude that each element of the point has had.
  Vector largest_;
  size_t largestRank_ = 0;
  std::optional<LinearModel> model_;
  double radius_ = 0;
  /// Whether NaN or an infinity, and not a poor model, has last shrunk the region.
  bool isBlocked_ = false;
  int64_t iterations_ = 0;
};

}  // namespace

/// Both graphs take the earlier scales after the point, though only the model reads them.
std::vector<Variables> levenbergMarquardtFormulas(const SDVariable& residuals, const SDVariable& point) {
  Graph& graph = Graph::of(point);
  const SDVariable earlierScales = graph.handle(graph.addPlaceholder(typeOf(point)));
  const SDVariable all = flattened(residuals);
  return {{all}, LinearModel::formula(all, point, earlierScales)};
}

Minimum levenbergMarquardt(Problem& problem, const LevenbergMarquardt& options) {
  checkOptions(options.maxIterations, "tolerance", options.tolerance);
  return TrustRegion(problem, options).run();
}

}  // namespace dodiff::minimizers
