#pragma once

#include <filesystem>

#include "graph/model.h"

namespace dodiff {

/// Gives the model the variables' values, the seed and the training state of a checkpoint.
/// Throws, and changes nothing, unless that is of the same variables and updater, and of a call of `fit` that began
/// between the step `earliestStart` and where the model is now. The model has a training state.
void resume(Model& model, const std::filesystem::path& checkpoint, int64_t earliestStart);

}  // namespace dodiff
