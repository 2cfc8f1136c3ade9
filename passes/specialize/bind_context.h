#pragma once

// Binds the context of a call, which a model leaves open: training or inference mode, and the random key.

#include "graph/graph.h"

namespace dodiff {

enum class Mode : uint8_t {
  inference,
  training,
  trainingAlsoImported,  ///< Also switches imported layers, which otherwise keep the mode of their file.
};

/// Replaces each `training_mode` node, also within regions, by its value in this mode, and folds the `where` nodes that
/// this decides. Placeholders and outputs keep their order.
void bindMode(Graph& graph, Mode mode);

/// If the outputs depend on random numbers, appends a placeholder for the key of the call (`callKey`), derives the key
/// of each random op from it, and returns true.
bool bindRandomKey(Graph& graph);

}  // namespace dodiff
