// SameDiff's functions for minimizing a value over some variables.

#include "graph/assumed_sizes.h"
#include "graph/support/fail.h"
#include "runtime/api/samediff_impl.h"
#include "runtime/minimize/methods.h"

namespace dodiff {

struct SameDiff::Impl::CachedProblem {
  /// The request's values are the variables, and its loss is the objective.
  Request request;
  std::vector<std::string> feedNames;
  bool isGeneral;
  minimizers::Formulas formulas;
  minimizers::CompiledProblem compiled;

  /// Compiles the problem unless a recent call has, runs `method` on it, and stores the best point.
  template <class Method>
  static Minimum solve(Impl& impl, const VariableRef& objective, const VariableList& variables, const TensorMap& feeds,
                       minimizers::Formulas formulas, const Method& method) {
    const Graph& graph = impl.graph();
    const Request request{graph.resolve(variables), impl.fedValues(feeds), graph.resolve(objective)};
    std::vector<std::string> names;
    for (const auto& feed : feeds) names.push_back(feed.first);
    const bool isGeneral = findContradiction(graph, feeds).has_value();
    const auto compile = [&](const Graph& whole) {
      return std::make_shared<CachedProblem>(
          request, names, isGeneral, formulas,
          minimizers::CompiledProblem(whole, *request.loss, request.values, request.fed, formulas, impl.options));
    };
    const auto cached = impl.problems.get(
        [&](const CachedProblem& entry) {
          return entry.request == request && entry.feedNames == names && entry.isGeneral == isGeneral &&
                 entry.formulas == formulas;
        },
        [&] { return isGeneral ? compile(generalGraph(graph)) : compile(graph); });
    minimizers::Problem problem(cached->compiled, feeds, cached->compiled.isRandom() ? impl.keys->next() : 0);
    impl.base.fix(graph);
    try {
      const Minimum minimum = method(problem);
      problem.store();
      return minimum;
    } catch (...) {
      problem.store();
      throw;
    }
  }
};

Minimum SameDiff::minimize(const VariableRef& loss, const VariableList& variables, const TensorMap& feeds,
                           const Lbfgs& options) {
  const auto method = [&](minimizers::Problem& problem) { return minimizers::lbfgs(problem, options); };
  return withContext(
      [] { return "minimize"; },
      [&] { return Impl::CachedProblem::solve(*impl_, loss, variables, feeds, minimizers::lbfgsFormulas, method); });
}

Minimum SameDiff::leastSquares(const VariableRef& residuals, const VariableList& variables, const TensorMap& feeds,
                               const LevenbergMarquardt& options) {
  const auto method = [&](minimizers::Problem& problem) { return minimizers::levenbergMarquardt(problem, options); };
  return withContext([] { return "leastSquares"; },
                     [&] {
                       return Impl::CachedProblem::solve(*impl_, residuals, variables, feeds,
                                                         minimizers::levenbergMarquardtFormulas, method);
                     });
}

}  // namespace dodiff
