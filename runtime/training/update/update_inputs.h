#pragma once

#include "runtime/training/objective.h"
#include "runtime/training/sparse_gradient.h"
#include "runtime/training/update/clipping.h"
#include "runtime/training/update/formulas.h"

namespace dodiff {

/// What the first half of a step hands to the second: the gradients, and then the new running statistics, in the order
/// of the objective's variables. Each is measured, to find those that are not finite, and to clip.
class UpdateInputs {
 public:
  UpdateInputs(const Model& model, TrainingConfig config, const Objective& objective, const CompileOptions& options);

  /// Lets a procedure on the objective's graph fill the inputs. It measures them as it goes.
  void assignFrom(const Objective& objective, Assignments& assignments) const;
  /// For whatever fills them otherwise, and has to call `measure` afterwards.
  std::vector<StepResult> results() const;
  void measure();

  const StepResult& operator[](size_t index) const { return inputs_[index].result; }
  /// Adds an input to the formulas' operands, and returns it, clipped if it is a gradient. `value` is its leaf.
  SDVariable addOperand(size_t index, const SDVariable& value, Formulas& formulas) const;

  /// Sets the scalars that those operands need. Returns the name of an input that is not finite, if there is one.
  std::optional<std::string> prepare();

 private:
  struct Input {
    StepResult result;
    /// For messages, such as `the gradient of "w"`.
    std::string name;
    /// Scalars, as in `Magnitude` and `ClipScale`.
    StateSlot largest;
    StateSlot squares;
    StateSlot divisor;
    StateSlot factor;
    StateSlot bound;
  };

  void addMeasures(size_t index, const SDVariable& value, Assignments& assignments) const;
  bool isScaled(size_t index) const { return index < scales_.size() && clipsByNorm(config_); }

  TrainingConfig config_;
  CompileOptions options_;
  std::vector<Input> inputs_;
  std::optional<Procedure> measure_;
  std::vector<Magnitude> magnitudes_;
  /// Of the gradients.
  std::vector<ClipScale> scales_;
};

}  // namespace dodiff
