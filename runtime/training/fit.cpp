#include "runtime/training/fit.h"

#include <algorithm>
#include <array>

#include <absl/strings/match.h>
#include <fmt/ranges.h>

#include "graph/support/fail.h"
#include "graph/tensor/convert.h"
#include "graph/walk.h"

// The training loop. All that decides how it continues is in the training state; even the end is defined by the length
// of the history. So a checkpoint that any listener saves resumes exactly.

namespace dodiff {
namespace {

/// Rounds up, and cannot overflow for a huge `b`.
int64_t dividedUp(int64_t a, int64_t b) { return (a / b) + (a % b > 0 ? 1 : 0); }

class Fit {
 public:
  Fit(SameDiff& owner, TrainingStep& step, const FitOptions& options)
      : step_(step),
        options_(options),
        epochs_(options.epochs || options.steps ? options.epochs : 1),
        state_(step.state()),
        history_(state_.history),
        group_(options.communicator),
        view_{.model = owner, .history = history_, .rank = group_.rank()} {}

  History run(const DataSet& data, const std::function<void()>& resume) {
    group_.collectively([&] { prepare(data, resume); });
    alignRanks();
    view_.plannedSteps = plannedSteps();
    notify(&Listener::fitStarted);
    if (hasUsedAllArrays()) endEpoch();
    while (!isDone()) step();
    notify(&Listener::fitDone);
    for (const auto& [variable, value] : state_.bestValues) graph().value(variable).variable->set(value);
    step_.stepsOfFinishedCalls = state_.progress.steps;
    return history_;
  }

 private:
  const Graph& graph() const { return *step_.model().graph; }

  void prepare(const DataSet& data, const std::function<void()>& resume) {
    if (epochs_.value_or(0) < 0) fail("cannot train for {} epochs", *epochs_);
    if (options_.steps.value_or(0) < 0) fail("cannot train for {} steps", *options_.steps);
    std::error_code ignored;
    if (std::filesystem::exists(options_.resumeFrom, ignored)) {
      resume();
    } else {
      history_ = {};
      state_.bestValues.clear();
    }

    const TrainingConfig& config = step_.config();
    Batching batching{config.batchSize, config.shuffle, config.skipShortBatch,
                      step_.seed(),     group_.rank(),  group_.rankCount()};
    if (config.groupByLength)
      batching.lengthGroup = std::min<int64_t>(config.batchSize, INT32_MAX) * config.accumulation;
    batches_.emplace(data, step_.feeds(), batching);
    check(*batches_);
    if (!hasOneBatch()) probe(*batches_);
    if (!options_.validation) return;
    batching.shuffle = false;
    withContext([] { return "validation"; },
                [&] {
                  validation_.emplace(*options_.validation, step_.feeds(), batching);
                  check(*validation_);
                  probe(*validation_);
                });
  }

  void check(const Batches& batches) {
    batches.check([&](const TensorMap& batch) { step_.check(batch); });
  }

  void probe(const Batches& batches) {
    batches.probeExtremes([&](const TensorMap& batch) {
      try {
        step_.lossOf(batch);
      } catch (const Error& error) {
        // No example is to blame for that. A step needs more than its loss does, and will say how much.
        if (&batches != &*batches_ || !absl::StrContains(error.what(), "need a memory budget")) throw;
      }
    });
  }

  bool hasOneBatch() { return batches_->epochLength() <= step_.config().batchSize; }

  /// With a single batch, the first step meets any label that is out of range before it changes anything. So only then
  /// is it worth a probe, which finds the array and the example.
  TrainingStep::Report nextStep() {
    try {
      return step_.step(*batches_, group_);
    } catch (const Error& error) {
      if (hasOneBatch() && absl::StrContains(error.what(), "out of range"))
        withContext([&] { return fmt::format("step {}", state_.progress.steps + 1); }, [&] { probe(*batches_); });
      throw;
    }
  }

  /// Checks that all ranks are set up alike, and gives them the variables of rank 0.
  void alignRanks() {
    if (group_.rankCount() == 1) return;
    const Model& model = step_.model();
    const auto [steps, epochs, batches, examples] = state_.progress;
    std::string description = fmt::format("{} {} {} {}", step_.seed(), step_.setup().trainingSettings, model.frozen,
                                          std::vector{steps, epochs, batches, examples, std::ssize(history_.stepLosses),
                                                      batches_->epochLength().value_or(-1), epochs_.value_or(-1),
                                                      options_.steps.value_or(-1), int64_t{validation_ ? 1 : 0}});
    std::vector<StateSlot> variables;
    for (const ValueId variable : leaves(graph(), kVariable)) {
      variables.push_back(graph().value(variable).variable);
      description += toString(graph().type(variable));
    }
    group_.checkAgreement(description);
    // One that is the same already is not written, so it stays packed, and part of the base.
    for (const StateSlot& variable : variables) {
      const Tensor own = variable->value();
      const StateSlot first = makeStoredVariable(own);
      group_.broadcast({&first, 1});
      if (!identical(first->value(), own)) variable->set(first->value());
    }
  }

  std::optional<int64_t> plannedSteps() {
    const std::optional<int64_t> length = batches_->epochLength();
    if (!epochs_) return options_.steps;
    if (!length) return std::nullopt;
    const TrainingConfig& config = step_.config();
    const auto stepsFor = [&](int64_t examples) {
      return dividedUp(dividedUp(examples, config.batchSize), config.accumulation);
    };
    const int64_t rest = stepsFor(std::max<int64_t>(*length - state_.progress.examplesInEpoch, 0));
    // An epoch that an earlier call used up does not count.
    const int64_t current = rest > 0 || !history_.stepLosses.empty() ? 1 : 0;
    const int64_t epochsLeft = std::min(*epochs_ - std::ssize(history_.epochLosses), INT64_MAX / 2 / stepsFor(*length));
    const int64_t stepsLeft = epochsLeft > 0 ? rest + ((epochsLeft - current) * stepsFor(*length)) : 0;
    return std::min(std::ssize(history_.stepLosses) + stepsLeft, options_.steps.value_or(INT64_MAX));
  }

  bool isDone() const {
    return view_.stop || std::ssize(history_.stepLosses) >= options_.steps.value_or(INT64_MAX) ||
           std::ssize(history_.epochLosses) >= epochs_.value_or(INT64_MAX);
  }

  bool hasUsedAllArrays() const {
    return state_.progress.examplesInEpoch >= batches_->epochLength().value_or(INT64_MAX);
  }

  void step() {
    const TrainingStep::Report report = nextStep();
    if (report.examples > 0) {
      history_.stepLosses.push_back(report.loss);
      state_.epochLossSum += report.loss * static_cast<double>(report.examples);
      notify(&Listener::stepDone);
    }
    if (report.endsEpoch || hasUsedAllArrays()) endEpoch();
  }

  void endEpoch() {
    TrainingProgress& progress = state_.progress;
    if (progress.examplesInEpoch == 0) fail("the batch source has no examples in epoch {}", progress.epochs);
    // False if an earlier call of `fit` took all the epoch's steps.
    const bool isOwn = !history_.stepLosses.empty();
    if (isOwn && validation_) {
      history_.validationLosses.push_back(
          withContext([] { return "validation"; }, [&] { return step_.lossOf(*validation_, group_); }));
    }
    const double loss = std::exchange(state_.epochLossSum, 0) / static_cast<double>(progress.examplesInEpoch);
    progress = {.steps = progress.steps, .epochs = progress.epochs + 1};
    if (!isOwn) return;
    history_.epochLosses.push_back(loss);
    history_.epochEnds.push_back(std::ssize(history_.stepLosses));
    notify(&Listener::epochDone);
  }

  void notify(Listener::Hook Listener::* hook) {
    std::array<double, 2> votes = {};
    view_.progress = state_.progress;
    const auto callListeners = [&] {
      for (const Listener& listener : options_.listeners) {
        if (listener.*hook) (listener.*hook)(view_);
      }
      votes = {view_.stop ? 1.0 : 0.0, view_.isBest ? 1.0 : 0.0};
    };
    group_.collectively(std::ref(callListeners), votes);
    view_.stop = votes[0] > 0;
    view_.isBest = false;
    if (votes[1] == 0) return;
    for (const ValueId variable : step_.changedVariables())
      state_.bestValues[variable] = graph().value(variable).variable->value();
  }

  TrainingStep& step_;
  const FitOptions& options_;
  std::optional<int64_t> epochs_;
  TrainingState& state_;
  History& history_;
  ProcessGroup group_;
  FitState view_;
  std::optional<Batches> batches_;
  std::optional<Batches> validation_;
};

}  // namespace

History runFit(SameDiff& owner, TrainingStep& step, const DataSet& data, const FitOptions& options,
               const std::function<void()>& resume) {
  return Fit(owner, step, options).run(data, resume);
}

}  // namespace dodiff
