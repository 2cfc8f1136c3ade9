#pragma once

#include "passes/rewrite/rewrite.h"
#include "passes/specialize/specialize.h"

namespace dodiff {

/// Merges scans that have the same operands and the same recurrence, and differ only in their per-step outputs. That is
/// the case for a scan and the copy of it that saves residuals for the backward pass.
void mergeScans(Graph& graph);

/// For a scan whose operands are sized: specializes its body, if shape inference alone leaves result sizes
/// open. A scan of zero steps is folded away.
Variables specializeScan(const Site& site, const NodeTest& hasKernel);

/// Dead code elimination for scans: drops unused results, and the states and operands that only those needed.
/// All types are bindable.
void pruneScans(Graph& graph, const NodeTest& hasKernel);

/// What is known about the parameters of a scan's body in every step, for `specialize`.
std::vector<Value> stepFacts(const InferContext& scan);

}  // namespace dodiff
