#pragma once

#include <dodiff/executable.h>

#include "passes/pipeline.h"
#include "runtime/kernel_support/lower_context.h"

namespace dodiff {

/// What the kernels can do, for the passes to aim at.
Target kernelTarget(const CompileOptions& options);

/// Emits the calls for one node of an optimized graph, and returns its results. The graph has to outlive the fragment.
Arrays lowerNode(const LowerContext& c);

/// The same for a whole graph, such as a region of that node.
Arrays lowerGraph(FragmentBuilder& builder, const Graph& graph, const Arrays& inputs);

}  // namespace dodiff
