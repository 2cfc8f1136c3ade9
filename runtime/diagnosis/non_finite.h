#pragma once

#include <optional>
#include <span>

#include <dodiff/executable.h>

#include "graph/graph.h"

namespace dodiff {

/// What `Executable::findNonFinite` returns.
std::optional<Finding> findNonFinite(const Graph& graph, std::span<const Tensor> inputs);

}  // namespace dodiff
