#pragma once

// A training step has two compiled halves, each made of `Procedure`s: graphs that assign to state slots.
// - The first runs the `Objective`, the forward and backward pass, and leaves the gradients in slots. With gradient
//   accumulation or several ranks (`ProcessGroup`), a `SplitBatch` does this.
// - The second is the `Update`, which applies the gradients unless something would not be finite.
//
// `TrainingStep` compiles and runs both. `Batches` supplies the data, and fit.cpp has the loop over steps and epochs.

#include <memory>
#include <optional>

#include "runtime/training/base_weights.h"
#include "runtime/training/data/batches.h"
#include "runtime/training/split_batch.h"
#include "runtime/training/update/update.h"

namespace dodiff {

/// Makes the steps of one of a model's trainers. It compiles what it needs on first use, and keeps that.
class TrainingStep {
 public:
  /// What one step used and found.
  struct Report {
    double loss = 0;
    /// Over all ranks. None if the epoch had ended.
    int64_t examples = 0;
    /// Whether the data ran out.
    bool endsEpoch = false;
  };

  /// All three have to outlive the step.
  TrainingStep(size_t trainer, Model& model, BaseWeights& base, const CompileOptions& options)
      : trainer_(trainer), model_(model), base_(base), options_(options) {}

  Model& model() { return model_; }
  TrainingSetup& setup() { return model_.setup(trainer_); }
  /// From which the order of the examples and the random draws follow. Each trainer has its own.
  uint64_t seed() const;
  TrainingState& state();
  /// Throws if the stored settings are wrong.
  const TrainingConfig& config();
  /// Keeps the compiled step if it still serves.
  void setConfig(const TrainingConfig& config);
  /// To be called when the loss, the frozen variables or the other trainers change.
  void reselect() { compiled_ = nullptr; }
  /// To be called when the graph is edited, the options change, or the state is replaced.
  void invalidate();

  /// The placeholders that the loss needs, with the sizes that the model assumes. Batches are cut and padded for those.
  const BatchFeeds& feeds();
  /// Throws unless the batch fits the placeholders or, where it contradicts their assumed sizes, the graph.
  void check(const TensorMap& batch);
  /// The variables that a step changes.
  ValueIds changedVariables();

  // A step that throws changes nothing.
  /// One update from one batch, which is part of no epoch. Returns the loss from before it.
  double step(const TensorMap& arrays);
  /// One update from the next batches of the epoch.
  Report step(Batches& batches, ProcessGroup& group);
  Profile profile(const TensorMap& arrays, int repeats);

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
  /// What a step is compiled for.
  struct Purpose {
    bool isServedBy(const Purpose& other) const;

    ValueIds losses;
    std::set<ValueId> frozen;
    /// The variables that other trainers change. The step takes them as inputs, so that it has no prelude to repeat.
    std::set<ValueId> changedByOthers;
    /// The graph's running statistics, which later ops may add to.
    ValueIds statistics;
    TrainingConfig config;
    /// Whether it is for batches that contradict the model's assumed sizes.
    bool isGeneral;
  };
  struct Compiled {
    explicit Compiled(Model seen);
    bool hasNamesOf(const Graph& graph) const;

    /// As the trainer sees it.
    Model model;
    BatchFeeds feeds;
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

  struct Recent {
    Purpose purpose;
    /// Whether training has come back to it from another purpose.
    bool recurs = false;
    std::unique_ptr<Compiled> compiled{};
  };
  static constexpr size_t kRecentPurposes = 4;

  /// Turns to the general graph if there is a contradiction, and back if there is none.
  void adaptTo(std::optional<std::string> contradiction);
  std::optional<std::string> contradictionIn(const TensorMap& batch) const;
  /// One that is known before any batch is taken.
  std::optional<std::string> contradictionIn(const Batches& batches) const;
  /// Runs `action` on the graph that suits the batch.
  template <class Action>
  auto adaptedTo(const TensorMap& batch, const Action& action);
  Purpose purpose();
  Compiled& select();
  Compiled& compiled();
  const Objective& objective();
  Update& update();
  Procedure& whole();
  SplitBatch& split(const Batches& batches);
  SplitBatch& splitLoss(const Batches& batches);
  /// Those that this step changes, and then those that other trainers do.
  std::vector<StateSlot> changingSlots();
  Graph inferenceLoss();
  /// On the present graph. While that is not the general one, it stops at a contradiction, and stores it in `found`.
  std::optional<double> lossUntilContradiction(Batches& batches, ProcessGroup& group,
                                               std::optional<std::string>& found);
  /// The objective's inputs. Each `part` of a step gets a random key of its own.
  std::vector<Tensor> inputsFor(const TensorMap& batch, int64_t part);
  template <class Action>
  auto withStepNumber(const Action& action);
  double wholeStep(const TensorMap& batch, const std::function<std::string()>& findCause);
  /// This rank's shares of the next step's batches. `counts` gains their examples, and then a 1 for each.
  std::vector<Batch> takeParts(Batches& batches, std::span<double> counts);
  Report splitStep(Batches& batches, ProcessGroup& group);
  /// Applies the gradients, or throws if anything is not finite. `findCause` then looks for that in the data.
  void finishStep(double loss, const std::function<std::string()>& findCause);

  size_t trainer_;
  Model& model_;
  BaseWeights& base_;
  const CompileOptions& options_;
  std::optional<TrainingConfig> config_;
  /// How the current batch contradicts the model's assumed sizes, if it does.
  std::optional<std::string> contradiction_;
  /// The latest first.
  std::vector<Recent> recent_;
  /// That of the latest purpose. Null if the purpose may have changed.
  Compiled* compiled_ = nullptr;
  /// The size of the graph when the purpose was last looked at, and its running statistics then.
  size_t valueCount_ = 0;
  ValueIds statistics_;
};

}  // namespace dodiff
