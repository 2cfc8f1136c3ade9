#pragma once

#include "graph/graph.h"

namespace dodiff {

/// Spares the memory traffic around small parts of large arrays, in a graph whose sizes are known.
/// A gather at constant, evenly spaced indices becomes a view, and a pad by nothing goes.
/// Where a part is put into zeros and these are added to an array, as in the gradients of gathers and slices, the part
/// is added to that array directly.
void simplifyIndexing(Graph& graph);

}  // namespace dodiff
