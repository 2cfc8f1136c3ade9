#pragma once

#include <cstdint>
#include <vector>

namespace dodiff {

/// The losses of one call of `fit`. None includes a regularization term.
struct History {
  /// Each step's loss, before its update.
  std::vector<double> stepLosses;
  /// For each epoch that ended: the mean of its step losses, weighted by their numbers of examples.
  std::vector<double> epochLosses;
  /// For each epoch that ended: the loss on the validation data. Empty without such data.
  std::vector<double> validationLosses;
  /// For each epoch that ended: how many steps the call had made by then.
  std::vector<int64_t> epochEnds;
};

/// How far a model has been trained, over all calls.
struct TrainingProgress {
  /// Updates so far.
  int64_t steps = 0;
  /// Epochs that have ended.
  int64_t epochs = 0;
  /// What the current epoch has used.
  int64_t batchesInEpoch = 0;
  int64_t examplesInEpoch = 0;
};

}  // namespace dodiff
