#pragma once

#include <dodiff/training.h>

#include "runtime/training/guarded_procedure.h"
#include "runtime/training/objective.h"
#include "runtime/training/updaters.h"

namespace dodiff {

/// The part of a step that turns gradients into new values: clipping, regularization and the updater.
class Update {
 public:
  /// The model has a training state, and has to outlive the update.
  Update(const Model& model, const TrainingConfig& config, const Objective& objective, const CompileOptions& options);

  /// To be filled before each run: a cell for each of the objective's outputs after the loss.
  const std::vector<Cell>& inputs() const { return inputs_; }

  /// Changes all variables and their updater states, or none of them. In that case it returns what is not finite, such
  /// as `the gradient of "w"`. It cannot be cancelled, since other ranks go on whatever this one is asked.
  std::optional<std::string> run(double learningRate, Profile* profile = nullptr);
  /// Call it after a run that counts. Until the first one, the model keeps the updater states that it had.
  void count();

  /// All that a run changes.
  std::vector<Cell> cells() const;

 private:
  class Builder;
  struct Fed {
    Cell cell;
    UpdaterContext::Coefficient coefficient;
    const UpdaterState* state;
  };

  void addInput(const Model& model, ValueId variable, std::string_view role, Assignments& measuring);

  std::vector<Cell> inputs_;
  /// Finds the largest absolute value of each input.
  std::optional<Procedure> measure_;
  std::vector<Cell> peaks_;
  std::vector<Fed> fed_;
  /// Of the inputs, and then of what is fed.
  std::vector<Range> ranges_;
  std::optional<GuardedProcedure> apply_;
  /// For messages.
  std::vector<std::string> inputNames_;
  std::vector<std::string> changeNames_;

  std::map<ValueId, UpdaterState> states_;
  std::map<ValueId, UpdaterState>& modelStates_;
  bool hasCounted_ = false;
};

}  // namespace dodiff
