#pragma once

// The ops of this family that passes and kernels recognize.

#include <dodiff/indexing.h>

#include "graph/op_def.h"
#include "ops/tensor/gather_addressing.h"

namespace dodiff {

extern const OpDef& kGather;
extern const OpDef& kGatherElements;
extern const OpDef& kGatherNd;
extern const OpDef& kScatter;
extern const OpDef& kScatterElements;
extern const OpDef& kScatterNd;

bool isGather(const Node& node);
bool isScatter(const Node& node);
/// Whether the node is a scatter that adds its updates.
bool isScatterAdd(const Node& node);
ScatterMode scatterModeOf(const Node& scatter);

/// For a gather or a scatter.
const Addressing& addressingOf(const Node& node);

}  // namespace dodiff
