#pragma once

#include "graph/model/model.h"
#include "runtime/training/update/formulas.h"
#include "runtime/training/update/parameter_groups.h"
#include "runtime/training/update/updaters.h"

namespace dodiff {

/// The name of the state tensor that holds what an f16 or bf16 variable has lost to rounding.
inline constexpr const char* kRemainder = "remainder";

/// The step of one variable along its clipped gradient: regularization, the updater and weight decay.
class Descent {
 public:
  /// It goes on from `kept`, unless that is of another kind of updater.
  Descent(const Graph& graph, ValueId variable, const TrainingConfig& config, const UpdaterState& kept);

  /// Adds the changes of the variable and then of its state.
  void addTo(Formulas& formulas, const SDVariable& gradient);
  /// Sets the scalars that those read.
  void prepare(const TrainingConfig& config, const TrainingProgress& progress) const;
  /// Takes over the count of `kept`, or returns false if it would not go on from the same tensors.
  bool catchUp(const UpdaterState& kept);
  /// For an embedding table that is not updated lazily.
  ChangingRows changingRows() const;

  ValueId variable() const { return variable_; }
  UpdaterState& state() { return state_; }

 private:
  class Context;
  struct HostScalar {
    StateSlot slot;
    UpdaterContext::Coefficient coefficient;
  };

  ValueId variable_;
  std::string name_;
  StateSlot weights_;
  VariableSettings settings_;
  UpdaterState state_;
  std::vector<HostScalar> hostScalars_;
};

}  // namespace dodiff
