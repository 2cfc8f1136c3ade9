#include "runtime/training/trainer.h"

#include <algorithm>
#include <array>

#include "graph/fail.h"
#include "graph/random.h"
#include "runtime/training/settings.h"

namespace dodiff {

Trainer::Compiled::Compiled(const Model& model) : valueCount(model.graph->valueCount()), feeds(lossGraph(model), {}) {
  placeholders = model.graph->resolve(feeds.names());
}

bool Trainer::Compiled::isFor(const Graph& graph) const {
  return valueCount == graph.valueCount() &&
         std::ranges::equal(placeholders, feeds.names(), {}, [&](ValueId id) -> auto& { return graph.name(id); });
}

TrainingState& Trainer::state() {
  if (!model_.trainingState) model_.trainingState = std::make_shared<TrainingState>();
  return *model_.trainingState;
}

const TrainingConfig& Trainer::config() {
  if (!config_) config_ = storedConfig(model_.trainingSettings);
  return *config_;
}

void Trainer::setConfig(const TrainingConfig& config) {
  checkConfig(config);
  if (!config_ || !compileAlike(*config_, config)) invalidate();
  if (!state().updaterStates.empty() && this->config().updater.index() != config.updater.index())
    state().updaterStates.clear();
  config_ = config;
  model_.trainingSettings = toSettings(config);
}

Trainer::Compiled& Trainer::compiled() {
  if (!compiled_ || !compiled_->isFor(*model_.graph)) compiled_ = std::make_unique<Compiled>(model_);
  return *compiled_;
}

const Objective& Trainer::objective() {
  std::optional<Objective>& objective = compiled().objective;
  if (!objective) objective.emplace(model_, config().trainImportedLayers ? Mode::trainingAlsoImported : Mode::training);
  return *objective;
}

template <class Step>
Step& Trainer::built(std::optional<Step>& step) {
  state();
  return step ? *step : step.emplace(model_, config(), objective(), options_);
}

ValueIds Trainer::changedVariables() {
  ValueIds variables = objective().trained;
  variables.insert(variables.end(), objective().statistics.begin(), objective().statistics.end());
  return variables;
}

std::vector<Tensor> Trainer::inputsFor(const TensorMap& batch, int64_t part) {
  std::vector<Tensor> inputs = conformed(feeds(), batch);
  if (objective().takesKey) {
    const RandomStream draws =
        RandomStream(model_.seed).fork("step").fork(static_cast<uint64_t>(state().progress.steps));
    inputs.push_back(Tensor::scalar(draws.bits(static_cast<uint64_t>(part))));
  }
  return inputs;
}

/// Names the next step in errors.
template <class Action>
auto Trainer::asStep(const Action& action) {
  return withContext([&] { return fmt::format("step {}", state().progress.steps + 1); }, action);
}

double Trainer::step(const TensorMap& batch) {
  WholeStep& step = built(compiled().whole);
  const double loss = asStep([&] { return step.run(inputsFor(batch, 0), learningRate()); });
  ++state().progress.steps;
  return loss;
}

Trainer::Report Trainer::step(Batches& batches, Team& team) {
  if (config().accumulation > 1 || team.rankCount() > 1) return asStep([&] { return splitStep(batches, team); });
  TrainingProgress position = state().progress;
  const std::optional<Batch> batch = asStep([&] { return batches.next(position); });
  if (!batch) return {.endsEpoch = true};
  const Report report{batch->examples > 0 ? step(batch->arrays) : 0, batch->examples};
  state().progress.batchesInEpoch = position.batchesInEpoch;
  state().progress.examplesInEpoch += report.examples;
  return report;
}

Trainer::Report Trainer::splitStep(Batches& batches, Team& team) {
  TrainingProgress& progress = state().progress;
  // The examples, and then for each batch the number of ranks that got it.
  std::vector<double> counts(1 + config().accumulation);
  const auto sumOwnShares = [&] {
    SplitStep& step = built(compiled().split);
    step.begin();
    TrainingProgress position = progress;
    for (int64_t part = 0; part < config().accumulation; ++part) {
      const std::optional<Batch> batch = batches.next(position);
      if (!batch) break;
      const auto weight = static_cast<double>(batch->examples);
      if (weight > 0) step.add(inputsFor(batch->arrays, (part * team.rankCount()) + team.rank()), weight);
      counts[0] += weight;
      counts[1 + part] = 1;
    }
  };
  team.together(sumOwnShares, counts);

  Report report{.examples = static_cast<int64_t>(counts[0]), .endsEpoch = counts.back() == 0};
  if (report.examples > 0) {
    SplitStep& step = *compiled().split;
    team.sum(step.sums());
    report.loss = step.finish(counts[0], learningRate());
    ++progress.steps;
  }
  progress.batchesInEpoch += std::count_if(counts.begin() + 1, counts.end(), [](double ranks) { return ranks > 0; });
  progress.examplesInEpoch += report.examples;
  return report;
}

Profile Trainer::profile(const TensorMap& batch, int repeats) {
  return built(compiled().whole).profile(inputsFor(batch, 0), learningRate(), repeats);
}

double Trainer::lossOf(const TensorMap& batch) {
  std::optional<Program>& program = compiled().loss;
  if (!program) {
    Graph graph = lossGraph(model_);
    bindMode(graph, Mode::inference);
    CompileOptions options = options_;
    options.strictNan = true;
    program.emplace(std::move(graph), options);
  }
  Tensor loss;
  program->run(conformed(feeds(), batch), {&loss, 1});
  return loss.item<double>();
}

double Trainer::lossOf(Batches& batches, Team& team) {
  std::array<double, 2> totals = {};
  auto& [losses, examples] = totals;
  const auto sumOwnShares = [&] {
    for (TrainingProgress position; const std::optional<Batch> batch = batches.next(position);) {
      if (batch->examples == 0) continue;
      losses += lossOf(batch->arrays) * static_cast<double>(batch->examples);
      examples += static_cast<double>(batch->examples);
    }
  };
  team.together(sumOwnShares, totals);
  if (examples == 0) fail("the batch source has no examples");
  return losses / examples;
}

}  // namespace dodiff
