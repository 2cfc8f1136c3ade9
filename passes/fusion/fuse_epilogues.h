#pragma once

// Epilogue fusion: moves a matmul or convolution, the head, and elementwise ops on its result into a `fused_epilogue`.
// An op that depends on the inputs never joins a head that depends only on weights, since that one runs just once.

#include <functional>

#include "graph/walk.h"

namespace dodiff {

/// Whether the kernel of `head` can apply the elementwise node `next` to its result so far, `running`, in registers.
using PostOpTest = std::function<bool(const Graph& graph, const Node& head, const Node& next, ValueId running)>;

/// Fuses each head with the chain of such post-ops that follows it. A chain ends at a value that anything else reads,
/// since only its last value is stored.
void fuseEpilogues(Graph& graph, const PostOpTest& isPostOp);

/// After `fuseLoops`: fuses each head, with its post-ops, and the first reader of its result, if that is a `fused_loop`
/// of the same sizes without reductions. The head's result may have other readers, and the loop several results.
void fuseEpilogueLoops(Graph& graph, const NodeTest& takesEpilogue);

}  // namespace dodiff
