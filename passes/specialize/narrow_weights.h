#pragma once

// A plan computes once, and keeps, all that follows from the weights alone. For a weight of 16 bits or fewer, that
// would be a copy in f32.

#include "graph/graph.h"

namespace dodiff {

/// `mmul` of f32 by one matrix of f16, bf16 or i8.
const OpDef& wideningMmul();
/// `conv` without groups, by filters of those types.
const OpDef& wideningConv();
/// (x, any placeholder). Gives x, but what follows from it is computed in each run.
const OpDef& eachRun();

/// Lets products read such weights as they are. For any other reader, a large one is widened in each run, just before.
void keepWeightsNarrow(Graph& graph);

}  // namespace dodiff
