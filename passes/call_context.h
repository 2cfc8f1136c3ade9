#pragma once

// What a graph learns only when it is compiled or called: whether it trains, and its random key.

#include "graph/graph.h"

namespace dodiff {

enum class Mode : uint8_t {
  inference,
  training,
  trainingAlsoImported,  ///< Imported layers leave the mode that their file gave them.
};

/// Replaces each `training_mode`, also within regions, by what it is in this mode, and drops the `where` branches
/// that this rules out. Placeholders and outputs keep their order.
void bindMode(Graph& graph, Mode mode);

/// If the outputs depend on random draws, gives the graph a last placeholder for the `callKey`, and returns true.
bool bindRandomKey(Graph& graph);

}  // namespace dodiff
