#pragma once

// Gives another batch size to a graph that has its own built in, by following the batch axis from the inputs.
//
// Each value keeps its axes, of which the one with the examples grows. Sizes that the graph reads stay the old ones, so
// its arithmetic on them holds; the shape that a node takes is then corrected in that one axis.
//
// With one example, nothing tells the batch axis from other axes of size 1. But no node can mix examples either, so
// each example gets what the graph computes for it alone: a node that works along the axis falls back on its batching
// rule. With several examples, such a node is refused, unless it is a reduction.

#include <map>

#include "graph/model/model.h"

namespace dodiff {

/// `axes` has the batch axis of some inputs, by their number. Its size is `old`, and becomes `next`.
Model freeBatch(const Model& model, const std::map<size_t, int64_t>& axes, int64_t old, const Dim& next);

}  // namespace dodiff
