#pragma once

#include <span>

#include "graph/graph.h"

namespace dodiff {

/// As `extractWithFeeds`, for a part that is to be compiled, so that its constants can no longer change. Integers and
/// branches that follow from them are decided, and placeholders that only those needed are left out.
/// Throws if one of `fed` has fixed how the graph was built.
Graph settledPart(const Graph& graph, std::span<const ValueId> outputs, std::span<const ValueId> fed = {});

}  // namespace dodiff
