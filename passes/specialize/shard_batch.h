#pragma once

#include <optional>

#include "graph/graph.h"

namespace dodiff {

/// Data parallelism over axis 0. The graph is specialized, and its first `batchedInputs` inputs, at least one, have a
/// batch along that axis. Returns the same graph for a *shard* of `rows` rows, at most as many as the batch has.
/// Returns nothing unless row i of every output provably depends on row i of those inputs, and on no other row.
std::optional<Graph> shardBatch(const Graph& graph, size_t batchedInputs, const Dim& rows);

}  // namespace dodiff
