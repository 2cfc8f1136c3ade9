#pragma once

// Which ops keep the rows of their operands apart. An axis *holds rows* if it is cut into equal stretches, one for each
// row: the examples of a batch, say, each with one position or with all those of a sequence.

#include <optional>
#include <vector>

#include "graph/graph.h"

namespace dodiff {

/// For each operand, the axis that holds rows, if one does.
using RowAxes = std::vector<std::optional<int64_t>>;

/// The axis of the results in which each row is made of the operands' same row alone. Absent if that is not known.
std::optional<int64_t> rowAxisOfResults(const Graph& graph, const Node& node, const RowAxes& axes, const Dim& rows);

/// For a node that adds up what each row gives: the axes of all operands that this sum runs over. Otherwise empty.
RowAxes summedRowAxes(const Graph& graph, const Node& node, const RowAxes& axes);

}  // namespace dodiff
