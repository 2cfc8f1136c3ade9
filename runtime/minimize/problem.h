#pragma once

// What the minimizers work on: a value of a graph as a function of one f64 vector, the *point*, which holds the
// elements of all chosen variables.

#include <optional>

#include <dodiff/minimize.h>

#include "runtime/exec/feeds.h"
#include "runtime/exec/graph_executor.h"
#include "runtime/minimize/vectors.h"

namespace dodiff::minimizers {

/// The graphs that a method runs, each as its outputs. It builds them from the objective and the point.
using Formulas = std::vector<Variables> (*)(const SDVariable& objective, const SDVariable& point);

/// A method's graphs for one objective, compiled. They take the feeds, the point, and any placeholders that the method
/// adds.
class CompiledProblem {
 public:
  /// Throws unless the variables are different ones, in f32 or f64, that are not fed, and the objective depends on one.
  CompiledProblem(const Graph& model, ValueId objective, const ValueIds& variables, const ValueIds& fed,
                  Formulas formulas, const CompileOptions& options);

  /// Whether the objective draws random numbers.
  bool isRandom() const { return isRandom_; }

 private:
  friend class Problem;

  std::vector<std::shared_ptr<StoredVariable>> variables_;
  double epsilon_ = 0;
  bool isRandom_ = false;
  std::optional<Feeds> feeds_;
  std::vector<std::unique_ptr<GraphExecutor>> graphs_;
};

/// Why a method stops.
struct Verdict {
  SolverStatus status;
  const char* reason;
};

constexpr Verdict kLacksPrecision{
    SolverStatus::stalled,
    "rounding hides all further progress, but this may not be a minimum; it needs more precision, or a better start"};

/// One call of a minimizer. It keeps the best point so far.
class Problem {
 public:
  /// Throws if the feeds do not fit.
  Problem(const CompiledProblem& compiled, const TensorMap& feeds, uint64_t randomKey);

  /// The variables' values before the call.
  Vector start() const;
  /// The precision of the coarsest of the objective and the variables.
  double epsilon() const { return compiled_.epsilon_; }
  /// The largest share of a value that may be noise: half of its digits.
  double resolution() const { return std::sqrt(epsilon()); }
  bool isF64() const { return epsilon() == std::numeric_limits<double>::epsilon(); }

  /// The outputs of one of the method's graphs, for the point and the method's other inputs.
  std::vector<Vector> run(size_t graph, const std::vector<const Vector*>& arguments) const;
  /// Counts an evaluation, and keeps its point if the value is the lowest finite one.
  void record(const Vector& point, double value);
  /// Keeps this point in place of the best one, which only rounding can make lower.
  void prefer(const Vector& point, double value);

  /// With the value at the best point.
  Minimum result(const Verdict& verdict, int64_t iterations) const;
  /// Gives the variables the best point, if there is one.
  void store() const;

 private:
  const CompiledProblem& compiled_;
  std::vector<Tensor> feeds_;
  uint64_t randomKey_;
  int64_t evaluations_ = 0;
  std::optional<Vector> best_;
  double bestValue_ = 0;
};

/// Throws if `maxIterations` is negative, or if the tolerance of that name is not a finite number from 0 on.
void checkOptions(int64_t maxIterations, std::string_view name, std::optional<double> tolerance);

}  // namespace dodiff::minimizers
