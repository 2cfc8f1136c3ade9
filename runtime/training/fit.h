#pragma once

#include <dodiff/fit.h>

#include "runtime/training/trainer.h"

namespace dodiff {

/// What `SameDiff::fit` does. `owner` is what listeners get to see of the trainer's model.
History runFit(SameDiff& owner, Trainer& trainer, const DataSet& data, const FitOptions& options);

}  // namespace dodiff
