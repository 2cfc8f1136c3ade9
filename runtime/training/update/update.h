#pragma once

#include <deque>

#include <dodiff/training.h>

#include "runtime/training/update/dense_update.h"
#include "runtime/training/update/descent.h"
#include "runtime/training/update/row_update.h"
#include "runtime/training/update/update_inputs.h"
#include "runtime/training/update/weight_average.h"

namespace dodiff {

/// The optimizer step, which turns gradients into new weights: clipping, regularization and the updater.
class Update {
 public:
  /// The model has a training state, and has to outlive the update.
  Update(const Model& model, const TrainingConfig& config, const Objective& objective, const CompileOptions& options);

  /// To be filled before each run.
  UpdateInputs& inputs() { return inputs_; }

  /// Changes all variables, their updater states and their average, or none of them. In that case it returns what is
  /// not finite, such as `the gradient of "w"`. It cannot be cancelled, since the other ranks would go on.
  /// `config` compiles alike to the constructor's.
  std::optional<std::string> run(const TrainingConfig& config);
  /// The same work, but it counts as no update, and the caller has to restore the `slots`.
  void profile(const TrainingConfig& config, Profile* profile);
  const std::vector<StateSlot>& slots() const { return slots_; }

  /// To be called after other updates have run on the same training state. Returns false if one of them has replaced
  /// tensors that this one was compiled for.
  bool catchUp();

 private:
  UpdaterState keptState(ValueId variable) const;
  void noteSlots(const Formulas& formulas);
  std::optional<std::string> findFault(const TrainingConfig& config);
  void apply(Profile* profile);
  void count();

  TrainingState& state_;
  UpdateInputs inputs_;
  std::vector<Descent> descents_;
  /// For the running statistics and all variables but embedding tables, if there are any.
  std::optional<DenseUpdate> dense_;
  std::deque<RowUpdate> tables_;
  WeightAverage average_;
  std::vector<StateSlot> slots_;
  /// Until it has, the model keeps the updater states that it had.
  bool hasCounted_ = false;
};

}  // namespace dodiff
