#pragma once

#include "graph/graph.h"

namespace dodiff {

/// Fuses outer loops. The loops of a softmax or a layer norm cannot be fused whole, because of the reductions between
/// them, but each row depends only on the same row of the loop before. This moves such loops, and the reshapes between
/// them, into one outer `fused_loop`, which runs them all on a few rows at a time while those are in the cache.
/// A concat that `stacksColumns` which such loops compute joins them too.
void nestLoops(Graph& graph);

/// Whether the node is a concat along the last axis, of parts that have size 1 there.
bool stacksColumns(const Graph& graph, const Node& node);

/// Looks through a chain of reshapes to the value at its start.
ValueId beforeReshapes(const Graph& graph, ValueId value);

}  // namespace dodiff
