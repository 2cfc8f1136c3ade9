#pragma once

// A training step has two compiled halves, each made of `Procedure`s: graphs that assign to state slots.
// - The first runs the `Objective`, the forward and backward pass, and leaves the gradients in slots. With gradient
//   accumulation or several ranks (`ProcessGroup`), a `SplitBatch` does this.
// - The second is the `Update`, which applies the gradients unless something would not be finite.
//
// `Trainer` compiles and runs both. `Batches` supplies the data, and fit.cpp has the loop over steps and epochs.

#include <memory>
#include <optional>

#include "runtime/training/data/batches.h"
#include "runtime/training/split_batch.h"
#include "runtime/training/update/update.h"

namespace dodiff {

/// Trains one model, step by step. It compiles what it needs on first use, and keeps that.
class Trainer {
 public:
  /// What one step used and found.
  struct Report {
    double loss = 0;
    /// Over all ranks. None if the epoch had ended.
    int64_t examples = 0;
    /// Whether the data ran out.
    bool endsEpoch = false;
  };

  /// Both have to outlive the trainer.
  Trainer(Model& model, const CompileOptions& options) : model_(model), options_(options) {}

  Model& model() { return model_; }
  TrainingState& state();
  /// Throws if the model's stored settings are wrong.
  const TrainingConfig& config();
  /// Keeps the compiled step if it still serves.
  void setConfig(const TrainingConfig& config);
  /// To be called when the loss, the frozen variables or the options change, or the state is replaced.
  void invalidate() { compiled_ = nullptr; }

  /// The placeholders that the loss needs.
  const Feeds& feeds() { return compiled().feeds; }
  /// The variables that a step changes.
  ValueIds changedVariables();

  // A step that throws changes nothing.
  /// One update from one batch, which is part of no epoch. Returns the loss from before it.
  double step(const TensorMap& batch);
  /// One update from the next batches of the epoch.
  Report step(Batches& batches, ProcessGroup& group);
  Profile profile(const TensorMap& batch, int repeats);

  /// In inference mode.
  double lossOf(const TensorMap& batch);
  /// The same for the batches of all ranks, taken as one.
  double lossOf(Batches& batches, ProcessGroup& group);

  /// The step count at which the last completed call of `fit` ended. Checkpoints of calls that began earlier are
  /// refused.
  int64_t stepsOfFinishedCalls = 0;

 private:
  /// A `SplitBatch`, and the types of the batches that it is for.
  struct Split {
    std::vector<Type> types;
    SplitBatch batch;
  };
  struct Compiled {
    explicit Compiled(const Model& model);
    bool isFor(const Graph& graph) const;

    size_t valueCount;
    Feeds feeds;
    ValueIds placeholders;
    std::optional<Objective> objective;
    std::optional<Update> update;
    /// The two ways to compute the gradients: from a whole batch, whose loss goes into `wholeLoss`, or from its parts.
    std::optional<Procedure> whole;
    StateSlot wholeLoss;
    std::optional<Split> split;
    /// The same two for the loss in inference mode.
    std::optional<GraphExecutor> loss;
    std::optional<Split> splitLoss;
  };

  Compiled& compiled();
  const Objective& objective();
  Update& update();
  Procedure& whole();
  SplitBatch& split(const Batches& batches);
  SplitBatch& splitLoss(const Batches& batches);
  std::vector<StateSlot> changedSlots();
  Graph inferenceLoss() const;
  /// The objective's inputs. Each `part` of a step gets a random key of its own.
  std::vector<Tensor> inputsFor(const TensorMap& batch, int64_t part);
  double learningRate() { return learningRateAt(config(), state().progress); }
  template <class Action>
  auto withStepNumber(const Action& action);
  double wholeStep(const TensorMap& batch, const std::function<std::string()>& findCause);
  Report splitStep(Batches& batches, ProcessGroup& group);
  /// Applies the gradients, or throws if anything is not finite. `findCause` then looks for that in the data.
  void finishStep(double loss, const std::function<std::string()>& findCause);

  Model& model_;
  const CompileOptions& options_;
  std::optional<TrainingConfig> config_;
  std::unique_ptr<Compiled> compiled_;
};

}  // namespace dodiff
