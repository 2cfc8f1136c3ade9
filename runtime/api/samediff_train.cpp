// SameDiff's functions for training and evaluating a graph.

#include <algorithm>

#include "graph/io/files.h"
#include "graph/model/patterns.h"
#include "graph/support/fail.h"
#include "graph/walk.h"
#include "passes/specialize/extract_and_fold.h"
#include "runtime/api/samediff_impl.h"
#include "runtime/training/fit.h"
#include "runtime/training/running_statistics.h"
#include "runtime/training/settings.h"
#include "runtime/training/update/parameter_groups.h"

namespace dodiff {
namespace {

/// A batch that is too short for the placeholders is padded with copies of its first example, whose predictions are
/// dropped.
Tensor predict(const Executable& executable, const Feeds& feeds, const Batch& batch) {
  const auto run = [&](const TensorMap& arrays) { return executable.run(convertedFor(feeds, arrays)).begin()->second; };
  const int64_t needed = fixedBatchSize(feeds).value_or(0);
  if (batch.examples >= needed || !commonLength(batch.arrays)) return run(batch.arrays);
  std::vector<size_t> rows = firstExamples(needed);
  std::fill(rows.begin() + batch.examples, rows.end(), 0);
  const Tensor predictions = run(examplesOf(batch.arrays, rows));
  if (predictions.rank() == 0 || predictions.shape()[0] != needed) {
    fail("the predictions are {}, but need the {} examples along axis 0", Type::of(predictions), needed);
  }
  return examplesOf(predictions, std::span(rows).first(batch.examples)).clone();
}

}  // namespace

ValueIds SameDiff::Impl::variablesMatching(const VariableList& patterns) const {
  const Graph& graph = *model.graph;
  const ValueIds all = leaves(graph, kVariable);
  ValueIds found;
  for (const VariableRef& reference : patterns.items()) {
    const auto* pattern = std::get_if<std::string>(&reference.content());
    if (pattern == nullptr || graph.names().find(*pattern)) {
      found.push_back(graph.resolve(reference));
      if (!graph.value(found.back()).variable)
        fail("{:?} is not a variable, so it is never trained", graph.name(found.back()));
      continue;
    }
    std::ranges::copy(valuesMatching(*pattern, graph, all, "variable"), std::back_inserter(found));
  }
  return found;
}

TrainingStep& SameDiff::Impl::step(size_t trainer) {
  while (steps.size() <= trainer) steps.emplace_back(steps.size(), model, base, options);
  return steps[trainer];
}

void SameDiff::Impl::reselectSteps() {
  for (TrainingStep& kept : steps) kept.reselect();
}

void SameDiff::Impl::setConfig(size_t trainer, const TrainingConfig& config) {
  checkConfig(config);
  checkGroups(config, graph());
  step(trainer).setConfig(config);
  if (!config.trainImportedLayers) return;
  std::map<ValueId, Value> variables;
  for (const ValueId id : importedStatistics(graph()))
    variables[id] = {.type = graph().type(id), .variable = makeStoredVariable(*graph().value(id).constant)};
  setLeaves(variables);
}

History SameDiff::Impl::fit(SameDiff& owner, size_t trainer, const DataSet& data, const FitOptions& fitOptions) {
  if (isFitting) fail("a listener cannot call fit");
  const ScopedValue fitting(isFitting, true);
  const Checkpoint::Call call{trainer, step(trainer).stepsOfFinishedCalls};
  return runFit(owner, step(trainer), data, fitOptions, [&] { restore(fitOptions.resumeFrom, call); });
}

void SameDiff::Impl::resetTraining(size_t trainer) {
  if (isFitting) fail("a listener cannot call resetTraining");
  step(trainer).invalidate();
  step(trainer).stepsOfFinishedCalls = 0;
  model.setup(trainer).trainingState = nullptr;
}

void SameDiff::Impl::restore(const std::filesystem::path& path, const std::optional<Checkpoint::Call>& call) {
  Checkpoint checkpoint(path, model, base, call);
  base.fix(graph());
  withPath(path, [&] { setLeaves(checkpoint.constants()); });
  checkpoint.restore();
  for (TrainingStep& kept : steps) {
    kept.invalidate();
    kept.stepsOfFinishedCalls = std::min(kept.stepsOfFinishedCalls, progressOf(kept.setup()).steps);
  }
}

void SameDiff::setLossVariables(const VariableList& losses) {
  impl_->model.losses = impl_->graph().resolve(losses);
  impl_->reselectSteps();
}

void SameDiff::addLossVariable(const VariableRef& loss) {
  const ValueId id = impl_->graph().resolve(loss);
  if (std::ranges::count(impl_->model.losses, id) == 0) impl_->model.losses.push_back(id);
  impl_->reselectSteps();
}

std::vector<SDVariable> SameDiff::getLossVariables() const { return impl_->graph().handles(impl_->model.losses); }

void SameDiff::setTrainingConfig(const TrainingConfig& config) { impl_->setConfig(0, config); }

TrainingConfig SameDiff::getTrainingConfig() const { return storedConfig(impl_->model.trainingSettings); }

void SameDiff::freeze(const VariableList& patterns) {
  for (const ValueId variable : impl_->variablesMatching(patterns)) impl_->model.frozen.insert(variable);
  impl_->reselectSteps();
}

void SameDiff::unfreeze(const VariableList& patterns) {
  for (const ValueId variable : impl_->variablesMatching(patterns)) impl_->model.frozen.erase(variable);
  impl_->reselectSteps();
}

std::vector<SDVariable> SameDiff::trainableVariables() const {
  return impl_->graph().handles(dodiff::trainableVariables(impl_->model));
}

History SameDiff::fit(const DataSet& data, int64_t epochs) { return fit(data, {.epochs = epochs}); }

History SameDiff::fit(const DataSet& data, const FitOptions& options) { return impl_->fit(*this, 0, data, options); }

double SameDiff::fitBatch(const TensorMap& batch) { return impl_->step().step(batch); }

std::vector<KernelProfile> SameDiff::profileTraining(const TensorMap& batch, int repeats) {
  return impl_->step().profile(batch, repeats);
}

TrainingProgress SameDiff::getTrainingProgress() const { return progressOf(impl_->model); }

void SameDiff::resetTraining() {
  for (size_t trainer = 0; trainer < impl_->model.setupCount(); ++trainer) impl_->resetTraining(trainer);
}

SameDiff SameDiff::averaged() const {
  SameDiff copy = dup();
  copy.adoptAverage();
  copy.resetTraining();
  return copy;
}

void SameDiff::adoptAverage() { adoptAverages(impl_->model); }

void SameDiff::saveCheckpoint(const std::filesystem::path& path, const CheckpointContents& contents) const {
  if (std::error_code ignored; contents.withoutBase && std::filesystem::equivalent(path, impl_->source, ignored))
    fail("{}: the base was loaded from this file, so a checkpoint without the base cannot replace it", path.string());
  dodiff::saveCheckpoint(impl_->model, impl_->base, path, contents);
}

void SameDiff::restoreCheckpoint(const std::filesystem::path& path) {
  if (impl_->isFitting) fail("a listener cannot call restoreCheckpoint");
  impl_->restore(path, std::nullopt);
}

void SameDiff::evaluate(const DataSet& data, const VariableRef& predictions, const std::string& labels,
                        const std::vector<std::reference_wrapper<Metric>>& metrics) const {
  const ValueIds output = {impl_->graph().resolve(predictions)};
  const BatchFeeds feeds(extractAndFold(impl_->graph(), output), labels);
  const Executable executable = impl_->compile({output});
  const int64_t batchSize = std::max<int64_t>(fixedBatchSize(feeds).value_or(getTrainingConfig().batchSize), 1);
  Batches batches(data, feeds, {.batchSize = batchSize, .seed = impl_->model.seed});
  for (TrainingProgress position; const std::optional<Batch> batch = batches.next(position);) {
    if (batch->examples == 0) continue;
    const auto [expected, predicted] = withoutPadding(*batch, labels, predict(executable, feeds, *batch));
    for (Metric& metric : metrics) metric.add(expected, predicted);
  }
}

}  // namespace dodiff
