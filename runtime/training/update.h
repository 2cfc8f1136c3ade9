#pragma once

#include <dodiff/training.h>

#include "runtime/training/objective.h"
#include "runtime/training/procedure.h"
#include "runtime/training/updaters.h"

namespace dodiff {

/// The part of a step that turns gradients into new values: clipping, regularization and the updater.
///
/// It tests for values that are not finite in the update's own loop, so that needs no pass over memory. Holding the
/// update back in that case would: all gradients would have to be tested first.
class Update {
 public:
  /// Adds the assignments, given the objective's outputs after the loss. The model has a training state, which gains
  /// the updater's tensors that it lacks, and has to outlive the update.
  Update(const Model& model, const TrainingConfig& config, const Objective& objective,
         std::span<const SDVariable> results, Assignments& assignments);

  /// Call before each run.
  void prepare(double learningRate);
  /// Call after each run. Throws if anything was not finite.
  void finish(double loss);

  /// All that a run changes.
  const std::vector<Cell>& cells() const { return cells_; }

 private:
  class VariableUpdate;
  struct Fed {
    Cell cell;
    UpdaterContext::Coefficient coefficient;
    const UpdaterState* state;
  };
  /// A scalar that is 0 if all went well, and NaN otherwise.
  struct Probe {
    Cell cell;
    std::string subject;
  };

  void assign(Assignments& assignments, const Cell& cell, const SDVariable& value);
  void watch(Assignments& assignments, const SDVariable& value, std::string subject);

  std::vector<Cell> cells_;
  std::vector<Fed> fed_;
  std::vector<Probe> probes_;
  std::vector<UpdaterState*> states_;
};

/// For a cell that holds one f32 or f64.
void setNumber(StoredVariable& cell, double number);
double numberIn(const StoredVariable& cell);

}  // namespace dodiff
