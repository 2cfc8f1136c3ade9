#pragma once

// The ops of this family that passes and kernels recognize.

#include <dodiff/indexing.h>

#include "graph/op_def.h"

namespace dodiff {

extern const OpDef& kGather;
extern const OpDef& kGatherElements;

// Their `eval` accepts a result in the memory of operand 0, and then touches only what it updates.
extern const OpDef& kScatter;
extern const OpDef& kScatterElements;
extern const OpDef& kScatterNd;

/// Whether the node is one of those, and adds its updates.
bool isScatterAdd(const Node& node);

}  // namespace dodiff
