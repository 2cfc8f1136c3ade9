#pragma once

#include <filesystem>

#include "graph/model/model.h"

namespace dodiff {

/// Restores the variables' values, the seed and the training state from a checkpoint. The model must have a training
/// state.
///
/// Throws, and changes nothing, unless the checkpoint has the same variables and updater, and comes from a call of
/// `fit` that began between the step `earliestStart` and the model's current step.
void resume(Model& model, const std::filesystem::path& checkpoint, int64_t earliestStart);

}  // namespace dodiff
