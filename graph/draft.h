#pragma once

#include "graph/graph.h"
#include "graph/settable.h"

namespace dodiff {

/// What is added to a graph while this lives is taken back at its end, unless it is kept.
class Draft {
 public:
  explicit Draft(Graph& graph) : graph_(&graph), first_(static_cast<ValueId>(graph.valueCount())) {}
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft() { graph_->rollBack(first_); }

  /// The id of the draft's first value.
  ValueId first() const { return first_; }

  /// Keeps these values and what they need, and returns new handles to them. All else is taken back now.
  /// What the draft has fixed of the earlier values stays fixed.
  Variables keep(const Variables& values) {
    const std::map<ValueId, std::string> fixed = sourcesOfFixedValues(*graph_, first_);
    const ValueIds kept = graph_->rollBack(first_, graph_->idsOf(values));
    for (const auto& [value, reason] : fixed) fixValue(graph_->handle(value), reason);
    first_ = static_cast<ValueId>(graph_->valueCount());
    return graph_->handles(kept);
  }

 private:
  Graph* graph_;
  ValueId first_;
};

}  // namespace dodiff
