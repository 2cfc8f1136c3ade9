#pragma once

// Finds where compilation changes a result. The op-by-op evaluator is the reference. If the plan's outputs differ from
// it, this looks for the first pass after which they do, then for the first kernel, and at last blames buffer
// assignment.

#include <optional>
#include <span>

#include <dodiff/executable.h>

#include "passes/pipeline.h"

namespace dodiff {

using PassList = std::function<std::vector<Pass>(std::span<const Value>)>;

/// What `Executable::findDifference` returns, for a compiler with these passes.
std::optional<Finding> findDifference(const Graph& graph, std::span<const Tensor> inputs, const PassList& passes,
                                      const CompileOptions& options, double tolerance);

}  // namespace dodiff
