#pragma once

#include <span>

#include "graph/graph.h"

namespace dodiff {

/// `extractWithFeeds` and constant folding, as the first step of compiling. A model cannot fold its constants itself,
/// since users may still change them. This folds the integers and `if` nodes that depend only on constants, and leaves
/// out the placeholders that are then dead. Throws if the graph was built for the present value of one of `fed`
/// (`fixValue`).
Graph extractAndFold(const Graph& graph, std::span<const ValueId> outputs, std::span<const ValueId> fed = {});

}  // namespace dodiff
