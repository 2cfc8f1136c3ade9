#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include <dodiff/history.h>

#include "graph/graph.h"
#include "graph/model/annotations.h"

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

/// What one trainer minimizes and how, and how far it has come.
struct TrainingSetup {
  /// Training minimizes the sum of their elements.
  ValueIds losses;
  /// The variables that it may change. Absent stands for all.
  std::optional<std::set<ValueId>> chosenVariables;
  /// A `TrainingConfig`, as `toSettings` spells it. What is left out has its default.
  std::vector<std::pair<std::string, std::string>> trainingSettings;
  /// Null until it has trained, and in a file that is not a checkpoint.
  std::shared_ptr<TrainingState> trainingState;
};

inline TrainingProgress progressOf(const TrainingSetup& setup) {
  return setup.trainingState ? setup.trainingState->progress : TrainingProgress{};
}

/// All that a saved file holds. The model is itself the setup of trainer 0, which `SameDiff::fit` runs.
struct Model : TrainingSetup {
  size_t setupCount() const { return 1 + trainers.size(); }
  TrainingSetup& setup(size_t trainer) { return trainer == 0 ? *this : trainers[trainer - 1]; }
  const TrainingSetup& setup(size_t trainer) const { return trainer == 0 ? *this : trainers[trainer - 1]; }
  bool hasTrainer(size_t trainer) const {
    return trainer == 0 || (trainer < setupCount() && !setup(trainer).losses.empty());
  }

  std::shared_ptr<Graph> graph = std::make_shared<Graph>();
  uint64_t seed = 0;
  /// The variables that all trainers leave as they are.
  std::set<ValueId> frozen;
  /// Trainers 1, 2 and so on. One that is removed leaves an empty setup, so that the others keep their numbers.
  std::vector<TrainingSetup> trainers;
  /// Whether it was read from a checkpoint that leaves out the base, and so has another model's.
  bool borrowsBase = false;
  Annotations annotations;
};

}  // namespace dodiff
