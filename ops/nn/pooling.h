#pragma once

#include "ops/support/window.h"

namespace dodiff {

/// (image).
extern const OpDef kMaxPool;
/// (results, image): adds each result to the place of its window's first maximum.
extern const OpDef kMaxPoolBackward;
/// (image).
extern const OpDef kAvgPool;
/// (results, the image's shape): adds its share of each result to all places of its window.
extern const OpDef kAvgPoolBackward;

/// The window of a pooling node over an image of these sizes.
Window poolingWindow(const NodeContext& c, const Sizes& image);

/// For each result of one channel of an average, the weight of an element in its window.
std::vector<double> averagingWeights(const NodeContext& c, const Window& window);

}  // namespace dodiff
