#pragma once

#include "graph/walk.h"

namespace dodiff {

/// The gradient of an activation function reads parts of it, such as the sigmoid in `x * sigmoid(x)`. Where it keeps x
/// anyway, it gets copies of the ops that make those parts. They take less time than storing and loading a large array,
/// and the forward pass keeps one array in the place of several.
void duplicateActivations(Graph& graph, const NodeTest& canFuse);

}  // namespace dodiff
