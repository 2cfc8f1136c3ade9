#pragma once

#include "graph/graph.h"
#include "graph/settable.h"

namespace dodiff {

/// The nodes that are added to a graph while this lives are rolled back at its end, unless they are committed.
class Transaction {
 public:
  explicit Transaction(Graph& graph) : graph_(&graph), first_(static_cast<ValueId>(graph.valueCount())) {
    ++graph.openTransactions;
  }
  Transaction(const Transaction&) = delete;
  Transaction& operator=(const Transaction&) = delete;
  ~Transaction() {
    graph_->rollBack(first_);
    --graph_->openTransactions;
  }

  /// The id of the transaction's first value.
  ValueId first() const { return first_; }

  /// Keeps these values and the nodes that they need, rolls back all others, and returns new handles to the values.
  /// Earlier values that were fixed (`fixValue`) during the transaction stay fixed.
  Variables commit(const Variables& values) {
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
