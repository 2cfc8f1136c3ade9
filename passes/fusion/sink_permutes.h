#pragma once

#include "passes/fusion/fuse_epilogues.h"

namespace dodiff {

/// Moves a permute that stands between a matmul or convolution and an elementwise op behind the latter, if that can
/// then become a post-op. Models with their channels last have one after each convolution. All types are bindable.
void sinkPermutes(Graph& graph, const PostOpTest& isPostOp);

}  // namespace dodiff
