#pragma once

#include <map>
#include <string>

#include "graph/model/model.h"

namespace dodiff {

/// The model with other shapes for the inputs that `given` names. Throws, with the name of a node, where an old size is
/// built into the graph in a way that cannot be followed.
Model withInputShapes(const Model& model, const std::map<std::string, Shape>& given);

}  // namespace dodiff
