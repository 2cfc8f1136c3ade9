#pragma once

#include "graph/model/model.h"
#include "ops/formats/samediff/flat_file.h"

namespace dodiff::nd4j {

/// Gives a model, whose graph is complete, the file's losses, training configuration, progress and updater state.
void importTraining(const flat::Graph& file, ArrayReader& arrays, Model& model);

}  // namespace dodiff::nd4j
