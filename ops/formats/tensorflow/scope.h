#pragma once

#include <optional>

#include "graph/graph.h"
#include "ops/formats/common/foreign_node.h"
#include "ops/formats/common/steps.h"
#include "ops/formats/tensorflow/body.h"
#include "ops/formats/tensorflow/checks.h"

namespace dodiff::tensorflow {

/// What all scopes of one import share.
struct Source {
  Graph& graph;
  Library library;
  TensorReader tensors;
  Expansion expansion;
};

/// Imports the nodes of the graph, or of one call of a function, as they are needed.
class Scope {
 public:
  /// For the graph.
  Scope(Source& source, const Body& body);
  /// For a call.
  Scope(Source& source, const Body& function, const Variables& arguments);

  /// Lets these stand for the results of a step.
  void bind(size_t step, Variables results) { results_[step] = std::move(results); }
  bool isBound(size_t step) const { return results_[step].has_value(); }
  /// For a step whose inputs are bound. It binds nothing.
  Outcome translate(size_t step) const;
  /// Translates and binds the steps that these need.
  Variables compute(const Edges& edges);
  /// Computes the checks of a function, and returns one token for them all.
  SDVariable check();
  /// Of a step that is bound or computed.
  const Variables& resultsOf(size_t step) const { return results_[step].value(); }

 private:
  bool isCall() const { return level_.has_value(); }
  void computeSteps(const Edges& edges);
  SDVariable valueOf(const Edge& edge) const;
  Variables inputsOf(size_t step) const;
  ForeignAttribute read(const wire::Node& node, const wire::Attribute& attribute) const;
  ForeignAttributes attributesOf(size_t step) const;
  /// The results and then, for a check, its token.
  Variables resultsFor(size_t step) const;

  Source& source_;
  const Body& body_;
  std::optional<Expansion::Level> level_;
  std::vector<std::optional<Variables>> results_;
  Variables tokens_;
};

}  // namespace dodiff::tensorflow
