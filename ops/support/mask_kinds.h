#pragma once

// The ops that the masks of gradients pass, beyond those whose traits tell how.

#include <optional>

#include <dodiff/int_list.h>

#include "graph/op_def.h"

namespace dodiff {

/// For an op that normalizes the slices of operand 0, such as a softmax, the axes that a slice runs along.
std::optional<Axes> normalizedAxes(const BuildContext& c);

/// Whether the op gives one loss for each slice along the last axis of its data.
bool isLossOfRows(const Node& node);

/// Whether the op cuts each slice along its attribute `axis` into parts.
bool isSplit(const Node& node);

/// Whether the op turns a mask into the indices at which it holds.
bool isNonzero(const Node& node);

}  // namespace dodiff
