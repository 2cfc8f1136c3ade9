#pragma once

#include "runtime/kernel_support/lower_context.h"

namespace dodiff {

// A loop whose states keep their shapes is lowered as a scan without sequences, which ends when its body says so.

/// Runs the passes on the body of a scan, for all sizes, and leaves the result in the memo of the scan's class.
void compileScan(const Graph& graph, const Node& scan, const CompileOptions& options, Memo& memo);

/// Lowers that body to a schedule of its own, and emits one call that runs it for each iteration. What the body
/// computes from captured values alone, such as packed weights, is hoisted out of the loop (loop-invariant code
/// motion), and into the prelude if it depends only on weights. A small body becomes one generated loop instead
/// (generated_scan.h).
Arrays lowerScan(const LowerContext& c);

}  // namespace dodiff
