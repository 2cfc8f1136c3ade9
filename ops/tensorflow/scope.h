#pragma once

#include <optional>

#include "graph/graph.h"
#include "ops/import/foreign_node.h"
#include "ops/import/steps.h"
#include "ops/tensorflow/body.h"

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
  /// For the graph. Only its values keep their names.
  Scope(Source& source, const Body& body);
  /// For a call.
  Scope(Source& source, const Body& function, const Variables& arguments);

  /// Lets these stand for the results of a step.
  void bind(size_t step, Variables results);
  Variables compute(const Edges& edges);
  /// Of a step that is bound or computed.
  const Variables& resultsOf(size_t step) const { return results_[step].value(); }

 private:
  bool isCall() const { return level_.has_value(); }
  SDVariable valueOf(const Edge& edge) const;
  ForeignAttribute read(const wire::Attribute& attribute) const;
  Variables translate(size_t step, Variables inputs) const;

  Source& source_;
  const Body& body_;
  std::optional<Expansion::Level> level_;
  std::vector<std::optional<Variables>> results_;
};

Variables call(Source& source, const Body& function, const Variables& arguments);

}  // namespace dodiff::tensorflow
