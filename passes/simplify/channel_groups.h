#pragma once

#include "graph/graph.h"

namespace dodiff {

/// Keeps an image whole where a reshape has cut its channels into groups, as for a group norm and its gradient.
///
/// A convolution gives an image with its channels last. In groups, such an image needs a copy, or else loops as short
/// as a group. So elementwise ops run on the image itself, with each group's statistics repeated for its channels, and
/// a sum over a group adds up the sums of its channels.
void ungroupChannels(Graph& graph);

}  // namespace dodiff
