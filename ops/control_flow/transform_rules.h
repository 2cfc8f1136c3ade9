#pragma once

// The forward and batching rules of the ops with regions.

#include "graph/transform_rules.h"

namespace dodiff {

/// For a branch, a scan or a loop: the same op, on regions that compute tangents beside their values.
Variables forwardThroughRegions(const ForwardContext& c);

Variables batchBranch(const BatchContext& c);
Variables batchScan(const BatchContext& c);
Variables batchLoop(const BatchContext& c);
Variables batchCustomGradient(const BatchContext& c);

}  // namespace dodiff
