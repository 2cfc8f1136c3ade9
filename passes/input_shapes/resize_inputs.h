#pragma once

#include <optional>
#include <vector>

#include "graph/model/model.h"

namespace dodiff {

/// One for each input, in order. Absent where not even the rank is known.
using InputShapes = std::vector<std::optional<Shape>>;

/// Infers the model anew for these shapes. Reshapes and broadcasts whose constants hold an old size follow the new one.
/// Throws if a node does not fit, or has a constant that looks as if an exporter had computed it from an old size.
Model resizeInputs(const Model& model, const InputShapes& shapes);

}  // namespace dodiff
