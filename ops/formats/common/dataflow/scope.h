#pragma once

#include "graph/graph.h"
#include "ops/formats/common/dataflow/checks.h"
#include "ops/formats/common/steps.h"

namespace dodiff::dataflow {

/// A graph or function, and what it takes to import it.
struct Routine {
  /// The same for a side, condition or body in it.
  Routine part(const Step& step, size_t index) const { return {*step.parts[index], graph, expansion, translate}; }

  const Dataflow& steps;
  Graph& graph;
  Expansion& expansion;
  /// The results of a step that is a node of the format and then, if it is a check, its token.
  std::function<Variables(const Step&, Variables inputs)> translate;
};

/// Imports the steps of the graph, or of one call of a function, as they are needed.
class Scope {
 public:
  /// For the graph.
  explicit Scope(Routine graph);
  /// For a call.
  Scope(Routine function, const Variables& arguments);

  /// Lets these stand for the results of a step.
  void bind(size_t step, Variables results) { results_[step] = std::move(results); }
  /// Translates and binds the steps that these need.
  Variables compute(const Edges& edges);
  /// Computes the checks of a function, and returns one token for them all.
  SDVariable check();
  /// Translates those of the `needed` steps of the graph that are not bound, and binds what `name` makes of their
  /// results. These are guarded by the checks that come before them.
  void computeGraph(const StepIds& needed, const std::function<Variables(const Step&, Variables)>& name);
  /// Of a step that is bound or computed.
  const Variables& resultsOf(size_t step) const { return results_[step].value(); }

 private:
  bool isBound(size_t step) const { return results_[step].has_value(); }
  void computeSteps(const StepIds& roots);
  SDVariable valueOf(const Edge& edge) const;
  /// For a step whose inputs are bound.
  Outcome translate(size_t step) const;
  Variables resultsFor(const Step& step) const;

  Routine routine_;
  std::optional<Expansion::Level> level_;
  std::vector<std::optional<Variables>> results_;
  Variables tokens_;
};

/// The results of a function that a step runs and then, if that step is a check, a token.
Variables call(const Step& caller, Routine function, const Variables& arguments);

}  // namespace dodiff::dataflow
