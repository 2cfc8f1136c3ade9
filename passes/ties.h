#pragma once

// Lets nodes share a weight, or stop sharing it. Both give the model a new graph, in which values have other ids.

#include "graph/model.h"

namespace dodiff {

/// Turns all but the first of these variables or constants into other names for it. Throws if their types differ.
void tie(Model& model, const ValueIds& weights);

/// Turns another name for a variable or constant into a copy of it. For the leaf itself, does so with all its other
/// names, and then gives a copy to each node that still shares one. Throws if gradient nodes read it.
void untie(Model& model, ValueId weight);

}  // namespace dodiff
