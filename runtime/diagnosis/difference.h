#pragma once

#include <optional>
#include <span>

#include <dodiff/executable.h>

#include "passes/pipeline.h"

namespace dodiff {

using PassList = std::function<std::vector<Pass>(std::span<const InputFacts>)>;

/// What `Executable::findDifference` returns, for a compiler with these passes.
std::optional<Finding> findDifference(const Graph& graph, std::span<const Tensor> inputs, const PassList& passes,
                                      const CompileOptions& options, double tolerance);

}  // namespace dodiff
