#pragma once

// Weight tying. Both functions return the model with a new graph, in which values have other ids.
// An *alias* of a weight is an `identity` of it, which gives it a second name.

#include "graph/model/model.h"

namespace dodiff {

/// Turns all but the first of these variables or constants into aliases of the first. Throws if their types differ.
Model tied(const Model& model, const ValueIds& weights);

/// For an alias: turns it into a copy of its weight. For a variable or constant: does that with all its aliases, and
/// then gives each node that still shares one of them its own copy. Throws if gradient nodes read the weight.
Model untied(const Model& model, ValueId weight);

}  // namespace dodiff
