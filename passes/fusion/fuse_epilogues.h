#pragma once

// Epilogue fusion: moves a matmul or convolution, the anchor, and elementwise ops on its result into a
// `fused_epilogue`. An op that depends on the inputs never joins a anchor that depends only on weights, since that one
// runs just once.

#include <functional>

#include "graph/walk.h"

namespace dodiff {

/// Longer chains do better in a generated loop.
inline constexpr size_t kMaxPostOps = 7;

/// Whether the kernel of `anchor` can apply the elementwise node `next` to its result so far, `running`, in registers.
using PostOpTest = std::function<bool(const Graph& graph, const Node& anchor, const Node& next, ValueId running)>;

/// Fuses each anchor with the chain of such post-ops that follows it. A chain ends at a value that anything else reads,
/// since only its last value is stored.
void fusePostOps(Graph& graph, const PostOpTest& isPostOp);

/// After `fuseLoops`: fuses each anchor, with its post-ops, and the first reader of its result, if that is a
/// `fused_loop` of the same sizes without reductions. The anchor's result may have other readers, and the loop several
/// results.
void fuseEpilogues(Graph& graph, const NodeTest& takesEpilogue);

}  // namespace dodiff
