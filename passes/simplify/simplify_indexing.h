#pragma once

#include "graph/graph.h"

namespace dodiff {

/// Avoids copying a large array to read or update a small part of it, in a graph with bindable types.
/// A gather at constant, evenly spaced indices becomes a strided view, and a pad of width 0 is removed.
/// x + scatterAdd(zeros, ...), which the gradients of gathers and slices produce, becomes scatterAdd(x, ...).
void simplifyIndexing(Graph& graph);

}  // namespace dodiff
