#pragma once

#include "passes/fusion/attention_tiles.h"

namespace dodiff {

/// Adds the nodes for each query's first and last key that counts, in the sense of `tiledAttention`. They follow from
/// the masks' values, whatever their structure, and all layers and heads with the same masks share them. Returns
/// nothing if there is no mask, or if it cannot be shown that a weight of 0 adds 0 to each result.
ValueIds addVisibleKeys(Graph& graph, const AttentionTiles& tiles);

}  // namespace dodiff
