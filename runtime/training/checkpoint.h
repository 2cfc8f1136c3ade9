#pragma once

#include <filesystem>

#include <dodiff/fit.h>

#include "graph/model/model.h"
#include "runtime/training/base_weights.h"

namespace dodiff {

/// As `SameDiff::saveCheckpoint`.
void saveCheckpoint(const Model& model, const BaseWeights& base, const std::filesystem::path& path,
                    const CheckpointContents& contents);

/// A checkpoint that is known to fit a model. Errors begin with its path.
class Checkpoint {
 public:
  /// The call of `fit` that is to go on from a checkpoint.
  struct Call {
    size_t trainer;
    /// The checkpoint's call has to have begun between this step and the trainer's current one.
    int64_t earliestStart;
  };

  /// Throws unless the file has the model's variables and trainers, and the model has what the file leaves out. Given a
  /// call, the file also has to be of that call, and of its kind of updater.
  Checkpoint(const std::filesystem::path& path, Model& model, BaseWeights& base, const std::optional<Call>& call);

  /// New values for the model's constants. Only a checkpoint without its base has any: those that were set after
  /// training began.
  const std::map<ValueId, Value>& constants() const { return constants_; }
  /// Restores the variables, the seed and each trainer's state, and adds the trainers that the model lacks. States are
  /// overwritten in place.
  void restore();

 private:
  void checkIsOf(const Call& call) const;
  void matchVariables();
  void matchConstants();
  /// The trainer's saved setup, in the model's ids.
  TrainingSetup matchSetup(size_t trainer) const;

  Model& model_;
  BaseWeights& base_;
  Model saved_;
  /// For each saved variable, the model's.
  std::map<ValueId, ValueId> variables_;
  std::map<ValueId, Value> constants_;
  std::vector<TrainingSetup> setups_;
};

}  // namespace dodiff
