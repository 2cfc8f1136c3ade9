#pragma once

#include <dodiff/fit.h>

#include "runtime/training/training_step.h"

namespace dodiff {

/// What `fit` does. `owner` is what listeners get to see of the step's model. `resume` restores `options.resumeFrom`,
/// and is called if that file exists.
History runFit(SameDiff& owner, TrainingStep& step, const DataSet& data, const FitOptions& options,
               const std::function<void()>& resume);

}  // namespace dodiff
