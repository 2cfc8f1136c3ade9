#pragma once

#include "graph/walk.h"

namespace dodiff {

/// Producer duplication, before loop fusion. If a later loop reads a value that a few cheap ops compute from one other
/// array, such as `x - mean`, that loop gets copies of those ops. It then loads no more than before, and the value is
/// never stored.
void duplicateCheapProducers(Graph& graph, const NodeTest& canFuse);

}  // namespace dodiff
