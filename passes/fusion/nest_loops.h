#pragma once

#include "graph/graph.h"

namespace dodiff {

/// Moves loops that pass each other only what belongs to the same rows, as those of a softmax or a layer norm do, into
/// one outer `fused_loop`, with the reshapes between them. That can run them all on a few rows at a time.
void nestLoops(Graph& graph);

/// The value itself, unless it is a reshape of another.
ValueId beforeReshapes(const Graph& graph, ValueId value);

}  // namespace dodiff
