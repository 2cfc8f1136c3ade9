#pragma once

#include <map>

#include "graph/model/model.h"
#include "passes/specialize/bind_context.h"

namespace dodiff {

/// The values that batch norms read as their mean or variance, also from within branches and loops.
ValueIds runningStatistics(const Graph& graph);

/// Those of the batch norms that have one of these variables as their scale, bias, mean or variance.
ValueIds runningStatisticsBeside(const Graph& graph, const std::set<ValueId>& variables);

/// The constants that imported batch norms have for their running statistics.
ValueIds importedStatistics(const Graph& graph);

/// Puts the batch norms of `graph`, which is a part of the model, into training mode: they normalize by the batch's
/// statistics, and update their running averages. Returns, for each variable of the model that changes, its new value
/// in `graph`, in its `updateType`. The graph keeps its inputs and outputs, but their ids may change.
std::map<ValueId, ValueId> trainBatchNorms(Graph& graph, const Model& model, Mode mode);

}  // namespace dodiff
