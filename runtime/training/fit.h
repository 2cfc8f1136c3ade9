#pragma once

#include <dodiff/training.h>

#include "runtime/training/training_step.h"

namespace dodiff {

/// Runs `step` on each batch of `data`, `epochs` times over. The order of each epoch follows from `seed` and its
/// number.
History fitArrays(TrainingStep& step, TrainingState& state, const TensorMap& data, const TrainingConfig& config,
                  int64_t epochs, uint64_t seed);

}  // namespace dodiff
