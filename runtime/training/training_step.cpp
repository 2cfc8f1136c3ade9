#include "runtime/training/training_step.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <ranges>

#include <absl/cleanup/cleanup.h>

#include "graph/assumed_sizes.h"
#include "graph/copy.h"
#include "graph/support/fail.h"
#include "graph/support/lists.h"
#include "graph/tensor/random.h"
#include "runtime/exec/memory_account.h"
#include "runtime/training/running_statistics.h"
#include "runtime/training/settings.h"

namespace dodiff {
namespace {

/// A table with fewer elements is updated as quickly from a dense gradient.
constexpr int64_t kLeastSparseTable = 1 << 15;

/// All ranks run the same graph.
constexpr const char* kContradictionElsewhere = "another rank's batch has other sizes than the model's file declares";

/// The part of the graph that computes `outputs`, with these types for its first placeholders.
Graph withTypes(const Graph& graph, std::span<const Type> types, std::span<const ValueId> outputs) {
  Graph part;
  GraphCopier copier(graph, part);
  for (size_t i = 0; i < graph.inputs().size(); ++i)
    copier.bindPlaceholder(graph.inputs()[i], i < types.size() ? types[i] : graph.type(graph.inputs()[i]));
  part.setOutputs(copier.copyUpTo(outputs));
  return part;
}

BatchFeeds batchFeedsOf(const Model& model) {
  std::set<const StoredVariable*> trained;
  for (const ValueId variable : trainableVariables(model)) trained.insert(model.graph->value(variable).variable.get());
  return {lossGraph(model), trained};
}

/// A split batch runs several programs, and the memory budget is refused once for them all, on all ranks.
std::optional<double> withinBudget(const CompileOptions& options, ProcessGroup& group,
                                   const std::function<std::optional<double>()>& run) {
  MemoryAccount account(options.memoryBudget);
  const std::optional<double> loss = run();
  if (options.memoryBudget > 0) group.collectively([&] { account.check(); });
  return loss;
}

}  // namespace

bool TrainingStep::Purpose::isServedBy(const Purpose& other) const {
  return losses == other.losses && frozen == other.frozen && changedByOthers == other.changedByOthers &&
         statistics == other.statistics && isGeneral == other.isGeneral && compileAlike(config, other.config);
}

TrainingStep::Compiled::Compiled(Model seen) : model(std::move(seen)), feeds(batchFeedsOf(model)) {
  placeholders = model.graph->resolve(feeds.names());
}

bool TrainingStep::Compiled::hasNamesOf(const Graph& graph) const {
  return std::ranges::equal(placeholders, feeds.names(), {}, [&](ValueId id) -> auto& { return graph.name(id); });
}

uint64_t TrainingStep::seed() const {
  return trainer_ == 0 ? model_.seed : RandomStream(model_.seed).fork("trainer").bits(trainer_);
}

TrainingState& TrainingStep::state() {
  std::shared_ptr<TrainingState>& state = setup().trainingState;
  if (!state) state = std::make_shared<TrainingState>();
  return *state;
}

const TrainingConfig& TrainingStep::config() {
  if (!config_) config_ = storedConfig(setup().trainingSettings);
  return *config_;
}

void TrainingStep::setConfig(const TrainingConfig& config) {
  checkConfig(config);
  reselect();
  for (UpdaterState& kept : state().updaterStates | std::views::values) {
    if (kept.kind.empty()) kept.kind = kindOf(this->config().updater);
  }
  config_ = config;
  setup().trainingSettings = toSettings(config);
}

void TrainingStep::invalidate() {
  compiled_ = nullptr;
  recent_.clear();
  valueCount_ = 0;
}

const BatchFeeds& TrainingStep::feeds() {
  adaptTo(std::nullopt);
  return compiled().feeds;
}

void TrainingStep::adaptTo(std::optional<std::string> contradiction) {
  if (contradiction.has_value() != contradiction_.has_value()) reselect();
  contradiction_ = std::move(contradiction);
}

std::optional<std::string> TrainingStep::contradictionIn(const TensorMap& batch) const {
  return findContradiction(*model_.graph, batch);
}

std::optional<std::string> TrainingStep::contradictionIn(const Batches& batches) const {
  return hasAssumedSizes(*model_.graph) ? contradictionIn(batches.sample()) : std::nullopt;
}

template <class Action>
auto TrainingStep::adaptedTo(const TensorMap& batch, const Action& action) {
  adaptTo(contradictionIn(batch));
  return withContradiction(contradiction_, action);
}

void TrainingStep::check(const TensorMap& batch) {
  if (contradictionIn(batch)) {
    lossOf(batch);
  } else {
    toInputs(feeds(), batch);
  }
}

TrainingStep::Purpose TrainingStep::purpose() {
  const Graph& graph = *model_.graph;
  if (valueCount_ != graph.valueCount()) statistics_ = runningStatistics(graph);
  valueCount_ = graph.valueCount();
  Purpose purpose{lossesOf(graph, setup()), model_.frozen, {}, statistics_, config(), contradiction_.has_value()};
  for (size_t other = 0; other < model_.setupCount(); ++other) {
    if (other != trainer_) purpose.changedByOthers.merge(variablesInTraining(other, model_));
  }
  return purpose;
}

/// A program may alternate between a few purposes, or go through stages and never return. So a compiled step, with all
/// its memory, is kept beyond its turn only once training has come back to it.
TrainingStep::Compiled& TrainingStep::select() {
  compiled_ = nullptr;
  Purpose wanted = purpose();
  auto found = std::ranges::find_if(recent_, [&](const Recent& known) { return wanted.isServedBy(known.purpose); });
  if (found == recent_.end()) {
    found = recent_.insert(found, {std::move(wanted)});
  } else if (found != recent_.begin()) {
    found->recurs = true;
    if (found->compiled && found->compiled->update && !found->compiled->update->catchUp()) found->compiled = nullptr;
  }
  std::rotate(recent_.begin(), found, found + 1);
  if (recent_.size() > kRecentPurposes) recent_.pop_back();
  for (Recent& earlier : recent_ | std::views::drop(1)) {
    if (!earlier.recurs) earlier.compiled = nullptr;
  }

  std::unique_ptr<Compiled>& kept = recent_.front().compiled;
  state();
  if (!kept || !kept->hasNamesOf(*model_.graph)) {
    Model seen = seenBy(trainer_, model_);
    if (contradiction_) seen.graph = std::make_shared<Graph>(generalGraph(*seen.graph));
    kept = std::make_unique<Compiled>(std::move(seen));
  }
  compiled_ = kept.get();
  return *kept;
}

TrainingStep::Compiled& TrainingStep::compiled() {
  const Graph& graph = *model_.graph;
  return compiled_ != nullptr && valueCount_ == graph.valueCount() && compiled_->hasNamesOf(graph) ? *compiled_
                                                                                                   : select();
}

const Objective& TrainingStep::objective() {
  Compiled& kept = compiled();
  if (kept.objective) return *kept.objective;
  return kept.objective.emplace(kept.model, config().trainImportedLayers ? Mode::trainingAlsoImported : Mode::training,
                                config().lazyEmbeddings ? 0 : kLeastSparseTable);
}

Update& TrainingStep::update() {
  Compiled& kept = compiled();
  if (kept.update) return *kept.update;
  // The update has no activations, and its temporaries follow the weights, which a budget does not count.
  CompileOptions options = options_;
  options.memoryBudget = 0;
  return kept.update.emplace(kept.model, config(), objective(), options);
}

Procedure& TrainingStep::whole() {
  Compiled& kept = compiled();
  if (kept.whole) return *kept.whole;
  Assignments assignments(objective().graph);
  for (const StateSlot& variable : changingSlots()) assignments.read(variable);
  const Variables results = assignments.results();
  kept.wholeLoss = scalarSlot(results[0].dataType());
  assignments.assign(kept.wholeLoss, results[0]);
  update().inputs().assignFrom(objective(), assignments);
  return kept.whole.emplace(assignments, options_);
}

SplitBatch& TrainingStep::split(const Batches& batches) {
  std::optional<Split>& split = compiled().split;
  const std::vector<Type> types = batches.typesFor(compiled().feeds);
  if (split && split->types == types) return split->batch;
  const Graph& graph = objective().graph;
  return split
      .emplace(types, SplitBatch(withTypes(graph, types, graph.outputs()), changingSlots(), update().inputs().results(),
                                 options_))
      .batch;
}

SplitBatch& TrainingStep::splitLoss(const Batches& batches) {
  std::optional<Split>& split = compiled().splitLoss;
  const std::vector<Type> types = batches.typesFor(compiled().feeds);
  if (split && split->types == types) return split->batch;
  const Graph graph = inferenceLoss();
  return split.emplace(types, SplitBatch(withTypes(graph, types, graph.outputs()), {}, {}, options_)).batch;
}

ValueIds TrainingStep::changedVariables() { return joined(objective().trained, objective().statistics); }

std::vector<StateSlot> TrainingStep::changingSlots() {
  const ValueIds own = changedVariables();
  std::set<ValueId> others = recent_.front().purpose.changedByOthers;
  for (const ValueId variable : own) others.erase(variable);
  return mapped(joined(own, ValueIds(others.begin(), others.end())),
                [&](ValueId variable) { return model_.graph->value(variable).variable; });
}

std::vector<Tensor> TrainingStep::inputsFor(const TensorMap& batch, int64_t part) {
  std::vector<Tensor> inputs = toInputs(compiled().feeds, batch);
  if (objective().takesKey) {
    const RandomStream draws = RandomStream(seed()).fork("step").fork(static_cast<uint64_t>(state().progress.steps));
    inputs.push_back(Tensor::scalar(draws.bits(static_cast<uint64_t>(part))));
  }
  return inputs;
}

/// Names the next step in errors.
template <class Action>
auto TrainingStep::withStepNumber(const Action& action) {
  return withContext([&] { return fmt::format("step {}", state().progress.steps + 1); }, action);
}

double TrainingStep::step(const TensorMap& arrays) {
  const std::optional<Batch> padded = hasSequences(arrays) ? std::optional(wholeBatch(arrays, feeds())) : std::nullopt;
  const TensorMap& batch = padded ? padded->arrays : arrays;
  return wholeStep(batch, [&] { return findNonFinite(compiled().feeds, batch); });
}

TrainingStep::Report TrainingStep::step(Batches& batches, ProcessGroup& group) {
  if (config().accumulation > 1 || group.rankCount() > 1)
    return withStepNumber([&] { return splitStep(batches, group); });
  TrainingProgress& progress = state().progress;
  TrainingProgress position = progress;
  const std::optional<Batch> batch = withStepNumber([&] { return batches.next(position); });
  if (!batch) return {.endsEpoch = true};
  const auto findCause = [&] { return batches.findNonFinite(compiled().feeds, *batch, progress.batchesInEpoch); };
  const Report report{batch->examples > 0 ? wholeStep(batch->arrays, std::ref(findCause)) : 0, batch->examples};
  progress.batchesInEpoch = position.batchesInEpoch;
  progress.examplesInEpoch += report.examples;
  return report;
}

double TrainingStep::wholeStep(const TensorMap& batch, const std::function<std::string()>& findCause) {
  Procedure& gradients = *adaptedTo(batch, [&] { return &whole(); });
  return withStepNumber([&] {
    withContradiction(contradiction_, [&] { gradients.run(inputsFor(batch, 0), nullptr); });
    const double loss = scalarIn(*compiled_->wholeLoss);
    finishStep(loss, findCause);
    return loss;
  });
}

std::vector<Batch> TrainingStep::takeParts(Batches& batches, std::span<double> counts) {
  std::vector<Batch> parts;
  for (TrainingProgress position = state().progress; std::ssize(parts) < config().accumulation;) {
    if (!parts.empty()) batches.retain(parts.back());
    std::optional<Batch> batch = batches.next(position);
    if (!batch) break;
    counts[0] += static_cast<double>(batch->examples);
    counts[1 + parts.size()] = 1;
    parts.push_back(std::move(*batch));
  }
  return parts;
}

TrainingStep::Report TrainingStep::splitStep(Batches& batches, ProcessGroup& group) {
  TrainingProgress& progress = state().progress;
  std::vector<Batch> parts;
  std::vector<std::vector<Tensor>> inputs;
  const auto prepareFor = [&](std::optional<std::string> contradiction) {
    adaptTo(std::move(contradiction));
    withContradiction(contradiction_, [&] { split(batches); });
    inputs.clear();
    for (const Batch& part : parts) {
      const int64_t number = (std::ssize(inputs) * group.rankCount()) + group.rank();
      inputs.push_back(part.examples > 0 ? inputsFor(part.arrays, number) : std::vector<Tensor>());
    }
  };
  // The examples, for each batch the number of ranks that got it, and the number of ranks with a contradiction.
  std::vector<double> counts(2 + config().accumulation);
  const auto takeOwnShares = [&] {
    parts = takeParts(batches, counts);
    std::optional<std::string> contradiction = contradictionIn(batches);
    for (const Batch& part : parts) {
      if (!contradiction && part.examples > 0) contradiction = contradictionIn(part.arrays);
    }
    counts.back() = contradiction ? 1 : 0;
    prepareFor(std::move(contradiction));
  };
  group.collectively(takeOwnShares, counts);
  if (counts.back() > 0) group.collectively([&] { prepareFor(contradiction_.value_or(kContradictionElsewhere)); });
  counts.pop_back();

  const auto visitParts = [&](const SplitBatch::Visitor& visit) {
    for (size_t i = 0; i < parts.size(); ++i) {
      if (parts[i].examples > 0) visit(inputs[i], static_cast<double>(parts[i].examples) / counts[0]);
    }
  };
  const auto findCause = [&] {
    std::string cause;
    for (int64_t i = 0; i < std::ssize(parts) && cause.empty(); ++i)
      cause = batches.findNonFinite(compiled().feeds, parts[i], progress.batchesInEpoch + i);
    return cause;
  };
  Report report{.examples = static_cast<int64_t>(counts[0]), .endsEpoch = counts.back() == 0};
  if (report.examples > 0) {
    const auto run = [&] { return compiled_->split->batch.run(visitParts, group); };
    report.loss = withContradiction(contradiction_, [&] { return withinBudget(options_, group, run); }).value();
    update().inputs().measure();
    finishStep(report.loss, findCause);
  }
  progress.batchesInEpoch += std::count_if(counts.begin() + 1, counts.end(), [](double ranks) { return ranks > 0; });
  progress.examplesInEpoch += report.examples;
  return report;
}

void TrainingStep::finishStep(double loss, const std::function<std::string()>& findCause) {
  const auto refuse = [&](const std::string& fault) {
    const std::string cause = findCause();
    fail("{}, so the step has changed nothing; {}", fault,
         cause.empty() ? "check the data, or lower the learning rate" : cause);
  };
  if (!std::isfinite(loss)) refuse(std::isnan(loss) ? "the loss is NaN" : "the loss is infinite");
  Update& change = update();
  base_.fix(*model_.graph);
  if (const std::optional<std::string> culprit = change.run(config())) refuse(*culprit + " is not finite");
  ++state().progress.steps;
}

Profile TrainingStep::profile(const TensorMap& arrays, int repeats) {
  const TensorMap batch = wholeBatch(arrays, feeds()).arrays;
  adaptTo(contradictionIn(batch));
  const std::vector<StateSlot> slots = update().slots();
  const std::vector<Tensor> saved = mapped(slots, [](const StateSlot& slot) { return slot->value(); });
  const absl::Cleanup restore = [&] {
    for (size_t i = 0; i < slots.size(); ++i) slots[i]->set(saved[i]);
  };
  const std::vector<Tensor> inputs = inputsFor(batch, 0);
  return medianProfile(repeats, [&](Profile* records) {
    whole().run(inputs, records);
    update().profile(config(), records);
  });
}

Graph TrainingStep::inferenceLoss() {
  Graph graph = lossGraph(compiled().model);
  bindMode(graph, Mode::inference);
  return graph;
}

double TrainingStep::lossOf(const TensorMap& batch) {
  return adaptedTo(batch, [&] {
    std::optional<GraphExecutor>& executor = compiled().loss;
    if (!executor) executor.emplace(inferenceLoss(), options_);
    Tensor loss;
    executor->run(toInputs(compiled().feeds, batch), {&loss, 1});
    return loss.item<double>();
  });
}

std::optional<double> TrainingStep::lossUntilContradiction(Batches& batches, ProcessGroup& group,
                                                           std::optional<std::string>& found) {
  const auto visitParts = [&](const SplitBatch::Visitor& visit) {
    for (TrainingProgress position; const std::optional<Batch> batch = batches.next(position);) {
      if (batch->examples == 0) continue;
      if (!contradiction_ && !found) found = contradictionIn(batch->arrays);
      if (found && !contradiction_) return;
      visit(toInputs(compiled().feeds, batch->arrays), static_cast<double>(batch->examples));
    }
  };
  group.collectively([&] { splitLoss(batches); });
  return withinBudget(options_, group, [&] { return compiled_->splitLoss->batch.run(visitParts, group); });
}

double TrainingStep::lossOf(Batches& batches, ProcessGroup& group) {
  adaptTo(std::nullopt);
  std::optional<std::string> found = contradictionIn(batches);
  const auto isFoundOnAnyRank = [&] {
    std::array ranks = {found ? 1.0 : 0.0};
    if (hasAssumedSizes(*model_.graph)) group.collectively([] {}, ranks);
    return ranks[0] > 0;
  };
  std::optional<double> loss;
  if (!isFoundOnAnyRank()) loss = lossUntilContradiction(batches, group, found);
  if (isFoundOnAnyRank()) {
    adaptTo(found.value_or(kContradictionElsewhere));
    loss = withContradiction(contradiction_, [&] { return lossUntilContradiction(batches, group, found); });
  }
  if (!loss) fail("the batch source has no examples");
  return *loss;
}

}  // namespace dodiff
