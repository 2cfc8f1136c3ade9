#pragma once

// Recognizes a softmax after it has been decomposed.

#include <optional>

#include "graph/graph.h"

namespace dodiff {

/// Whether the node is a reduction along the last axis alone, which it keeps.
bool reducesRows(const Graph& graph, const Node& node);

/// powers * (1 / total) along the last axis, where powers is exp(scores - maximum).
struct SoftmaxParts {
  ValueId scores = 0;
  ValueId maximum = 0;
  ValueId powers = 0;
  ValueId total = 0;
  ValueId weights = 0;
};

std::optional<SoftmaxParts> asRowSoftmax(const Graph& graph, ValueId weights);

}  // namespace dodiff
