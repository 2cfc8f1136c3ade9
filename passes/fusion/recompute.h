#pragma once

#include "graph/walk.h"

namespace dodiff {

/// Where a later loop would read a value that a few cheap ops make from one other array, such as `x - mean`, it gets
/// copies of those ops. It then reads no more than before, and the value is never stored.
void recomputeCheapValues(Graph& graph, const NodeTest& canFuse);

}  // namespace dodiff
