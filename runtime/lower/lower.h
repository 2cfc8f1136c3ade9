#pragma once

#include <dodiff/executable.h>

#include "passes/pipeline.h"
#include "runtime/schedule/builder.h"

namespace dodiff {

/// What the kernels can do, for the passes to aim at.
Target kernelTarget(const CompileOptions& options);

/// Emits the steps for a graph whose types are concrete, and returns its outputs. The graph has to outlive the steps.
Arrays lowerGraph(ScheduleBuilder& builder, const Graph& graph, const Arrays& inputs);

}  // namespace dodiff
