#pragma once

#include "runtime/training/update.h"

namespace dodiff {

/// Loss, gradients and update as one program.
class WholeStep {
 public:
  WholeStep(const Model& model, const TrainingConfig& config, const Objective& objective,
            const CompileOptions& options);

  /// `inputs` are the objective's. Returns the loss from before the update. Throws as `Update::finish` does.
  double run(std::span<const Tensor> inputs, double learningRate);
  /// Each kernel's median time. The variables and the updater's state end as they were, even if it throws.
  Profile profile(std::span<const Tensor> inputs, double learningRate, int repeats);

 private:
  Cell loss_;
  std::optional<Update> update_;
  std::optional<Procedure> procedure_;
};

/// A step over several batches, of one rank or of many: one program sums the objective's results, and a second one
/// updates by their mean.
class SplitStep {
 public:
  SplitStep(const Model& model, const TrainingConfig& config, const Objective& objective,
            const CompileOptions& options);

  void begin() { isEmpty_ = true; }
  /// `inputs` are the objective's.
  void add(std::span<const Tensor> inputs, double weight);
  /// The weighted sums since `begin`, for ranks to add up.
  const std::vector<Cell>& sums();
  /// Returns the mean loss. Throws as `Update::finish` does.
  double finish(double totalWeight, double learningRate);

 private:
  /// A number that is fed in both types that sums can have.
  struct Number {
    void set(double value) const;
    SDVariable like(const SDVariable& other, Assignments& assignments) const;

    Cell f32 = cellOf(Tensor::zeros(DType::f32, {}));
    Cell f64 = cellOf(Tensor::zeros(DType::f64, {}));
  };

  void buildSum(const Model& model, const Objective& objective, const CompileOptions& options);

  std::vector<Cell> sums_;
  bool isEmpty_ = true;
  /// 0 for the first batch, which replaces the sums.
  Number adds_;
  Number weight_;
  std::optional<Procedure> sum_;
  std::optional<Update> update_;
  std::optional<Procedure> apply_;
};

}  // namespace dodiff
