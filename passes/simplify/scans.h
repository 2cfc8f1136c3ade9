#pragma once

#include "passes/rewrite/rewrite.h"
#include "passes/simplify/specialize.h"

namespace dodiff {

/// Makes one of the scans that take the same steps on the same operands and differ only in their outputs, as a scan
/// and the copy that records for its gradient do.
void mergeScans(Graph& graph);

/// For a scan whose operands are settled: specializes its body, to learn the sizes of results that replaying its shape
/// rules leaves open. A scan of no steps goes.
Variables settleScan(const Site& site, const NodeTest& hasKernel);

/// Drops the results of scans that nothing reads, and the operands that their bodies then no longer need.
/// All sizes are known.
void narrowScans(Graph& graph, const NodeTest& hasKernel);

/// What a plan for one step may assume about the parameters of a scan's body. All sizes are known.
std::vector<InputFacts> stepFacts(const Graph& graph, const Node& scan);

}  // namespace dodiff
