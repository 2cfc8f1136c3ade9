#pragma once

#include <functional>

#include "graph/graph.h"

namespace dodiff {

/// The most nodes in a chain, with its head. Longer ones do better in a loop of their own.
inline constexpr size_t kMaxChainNodes = 8;

/// Whether the kernel of `head` can also apply the elementwise node `next` to `running`, the chain's value so far.
using EpilogueTest = std::function<bool(const Graph& graph, const Node& head, const Node& next, ValueId running)>;

/// Moves each heavy op, with the chain of elementwise ops that its kernel can apply, into a `fused_epilogue`.
/// A chain ends at a value that anything else reads, since only its last value is stored.
void fuseEpilogues(Graph& graph, const EpilogueTest& canAppend);

}  // namespace dodiff
