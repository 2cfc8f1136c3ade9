#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include <dodiff/history.h>

#include "graph/graph.h"

namespace dodiff {

/// What the updater keeps for one variable.
struct UpdaterState {
  /// The kind of updater that made it, such as "adam". Empty stands for that of the training settings.
  std::string kind;
  int64_t updates = 0;
  std::map<std::string, std::shared_ptr<StoredVariable>> tensors;
};

/// What training carries from step to step, apart from the variables. Its random draws follow from the model's seed
/// and the progress.
struct TrainingState {
  TrainingProgress progress;
  /// The sum of the current epoch's step losses, each times its number of examples.
  double epochLossSum = 0;
  /// Of the latest call of `fit`.
  History history;
  /// The values that this call ends with, if a listener has chosen some.
  std::map<ValueId, Tensor> bestValues;
  std::map<ValueId, UpdaterState> updaterStates;
};

/// All that a saved file holds.
struct Model {
  std::shared_ptr<Graph> graph = std::make_shared<Graph>();
  /// Training minimizes the sum of their elements.
  ValueIds losses;
  uint64_t seed = 0;
  /// A `TrainingConfig`, as `toSettings` spells it. What is left out has its default.
  std::vector<std::pair<std::string, std::string>> trainingSettings;
  /// The variables that training leaves as they are.
  std::set<ValueId> frozen;
  /// Null until the model is trained, and in a file that is not a checkpoint.
  std::shared_ptr<TrainingState> trainingState;
};

}  // namespace dodiff
