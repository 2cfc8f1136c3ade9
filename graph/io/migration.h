#pragma once

#include <cstdint>

#include "graph/graph.h"

namespace dodiff {

/// Brings a graph that was read from a file of that format version up to date.
void migrate(Graph& graph, uint32_t version);

}  // namespace dodiff
