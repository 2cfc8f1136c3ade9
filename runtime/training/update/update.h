#pragma once

#include <dodiff/training.h>

#include "runtime/training/objective.h"
#include "runtime/training/update/guarded_procedure.h"
#include "runtime/training/update/updaters.h"

namespace dodiff {

/// The optimizer step, which turns gradients into new weights: clipping, regularization and the updater.
class Update {
 public:
  /// The model has a training state, and has to outlive the update.
  Update(const Model& model, const TrainingConfig& config, const Objective& objective, const CompileOptions& options);

  /// To be filled before each run: a slot for each of the objective's outputs after the loss.
  const std::vector<StateSlot>& inputs() const { return inputs_; }

  /// Changes all variables and their updater states, or none of them. In that case it returns what is not finite, such
  /// as `the gradient of "w"`. It cannot be cancelled, since the other ranks would go on.
  std::optional<std::string> run(const TrainingConfig& config, const TrainingProgress& progress,
                                 Profile* profile = nullptr);
  /// Counts a run as an update of the model, which a profiling run is not. Until the first call, the model keeps the
  /// updater states that it had.
  void count();
  /// To be called after other updates have run on the same training state. Returns false if one of them has replaced
  /// tensors that this one was compiled for.
  bool catchUp();

  /// All that a run changes.
  std::vector<StateSlot> slots() const;

 private:
  class FormulaBuilder;
  struct HostScalar {
    StateSlot slot;
    UpdaterContext::Coefficient coefficient;
    const UpdaterState* state;
    std::optional<size_t> group;
  };

  void addInput(const Model& model, ValueId variable, std::string_view role, Assignments& measuring);

  std::vector<StateSlot> inputs_;
  /// Finds the largest absolute value of each input.
  std::optional<Procedure> measure_;
  std::vector<StateSlot> maxAbs_;
  std::vector<HostScalar> hostScalars_;
  /// Of the inputs, and then of the host scalars.
  std::vector<Bounds> bounds_;
  std::optional<GuardedProcedure> apply_;
  /// For messages.
  std::vector<std::string> inputNames_;
  std::vector<std::string> changeNames_;

  std::map<ValueId, UpdaterState> states_;
  std::map<ValueId, UpdaterState>& modelStates_;
  bool hasCounted_ = false;
};

}  // namespace dodiff
