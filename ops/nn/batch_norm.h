#pragma once

// The parts of a batch norm that deal with its running statistics.

#include <dodiff/norms.h>

#include "graph/op_def.h"

namespace dodiff {

/// A batch norm that its file has put in training mode, so that it always uses the statistics of the batch.
/// It has the operands of `kBatchNorm`, and gives the output and the next running mean and variance.
/// With the attribute `unbiased`, the running variance follows the batch's unbiased estimate.
extern const OpDef kTrainingBatchNorm;

/// The positions of the running statistics among the operands of either op.
inline constexpr size_t kRunningMean = 3;
inline constexpr size_t kRunningVariance = 4;

/// For a node of either op: its output in training mode, and the values toward which its running statistics move.
/// Those are f32 if the node computes halves.
nn::Normalized normalizedByBatch(const BuildContext& layer);

/// The value that a running statistic has after one application of the layer, in its own type and shape.
SDVariable movedToward(const SDVariable& running, const SDVariable& target, const NodeContext& layer);

}  // namespace dodiff
