#pragma once

#include <optional>

#include "graph/graph.h"

namespace dodiff {

/// The first `count` inputs of a specialized graph may hold a batch along axis 0, each row of which goes into its own
/// row of all outputs and into no other. If so, this is the same graph for a band of that many rows.
/// `count` is at least 1, and the first input has more rows than the band.
std::optional<Graph> forBandOfRows(const Graph& graph, size_t count, int64_t rows);

}  // namespace dodiff
