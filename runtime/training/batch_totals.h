#pragma once

#include "runtime/training/procedure.h"

namespace dodiff {

/// A sum over the examples of a batch that comes in parts.
struct BatchTotal {
  /// The sum over all parts, in f64, and the graph's leaf for it.
  StateSlot slot;
  ValueId leaf;
  /// What one part adds. It may depend on earlier totals.
  ValueId term;
  /// The value of the original graph that it serves to compute, unless it is a mere count.
  std::optional<ValueId> source;
};

struct LossFromTotals {
  /// The loss of the whole batch. If something combines the examples other than by sums, it differs between the parts.
  ValueId loss;
  std::vector<BatchTotal> totals;
};

/// Takes a graph that computes a loss from one part of a batch. Adds the same computation with each sum over the
/// examples, and each count of them, replaced by a variable for its total over all parts.
LossFromTotals lossFromTotals(Graph& graph, ValueId loss);

}  // namespace dodiff
