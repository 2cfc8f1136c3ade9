// SameDiff's functions for training and evaluating a graph.

#include <algorithm>

#include "graph/io/graph_file.h"
#include "graph/model/patterns.h"
#include "graph/support/fail.h"
#include "graph/walk.h"
#include "passes/specialize/extract_and_fold.h"
#include "runtime/api/samediff_impl.h"
#include "runtime/training/fit.h"
#include "runtime/training/running_statistics.h"
#include "runtime/training/settings.h"

namespace dodiff {
namespace {

ValueIds variablesMatching(const Graph& graph, const VariableList& patterns) {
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

/// A batch that is too short for the placeholders is padded with copies of its first example, whose predictions are
/// dropped.
Tensor predict(const Executable& executable, const Feeds& feeds, const Batch& batch) {
  Tensor predictions;
  const int64_t needed = fixedBatchSize(feeds).value_or(0);
  if (batch.examples >= needed) {
    executable.run(toInputs(feeds, batch.arrays), {&predictions, 1});
    return predictions;
  }
  std::vector<size_t> rows = firstExamples(needed);
  std::fill(rows.begin() + batch.examples, rows.end(), 0);
  executable.run(toInputs(feeds, examplesOf(batch.arrays, rows)), {&predictions, 1});
  if (predictions.rank() == 0 || predictions.shape()[0] != needed) {
    fail("the predictions are {}, but need the {} examples along axis 0", Type::of(predictions), needed);
  }
  return examplesOf(predictions, std::span(rows).first(batch.examples)).clone();
}

}  // namespace

void SameDiff::setLossVariables(const VariableList& losses) {
  impl_->model.losses = impl_->graph().resolve(losses);
  impl_->trainer.invalidate();
}

void SameDiff::addLossVariable(const VariableRef& loss) {
  const ValueId id = impl_->graph().resolve(loss);
  if (std::ranges::count(impl_->model.losses, id) == 0) impl_->model.losses.push_back(id);
  impl_->trainer.invalidate();
}

std::vector<SDVariable> SameDiff::getLossVariables() const { return impl_->graph().handles(impl_->model.losses); }

void SameDiff::setTrainingConfig(const TrainingConfig& config) {
  impl_->trainer.setConfig(config);
  if (config.trainImportedLayers) convertToVariables(impl_->graph().handles(importedStatistics(impl_->graph())));
}

TrainingConfig SameDiff::getTrainingConfig() const { return storedConfig(impl_->model.trainingSettings); }

void SameDiff::freeze(const VariableList& patterns) {
  for (const ValueId variable : variablesMatching(impl_->graph(), patterns)) impl_->model.frozen.insert(variable);
  impl_->trainer.invalidate();
}

void SameDiff::unfreeze(const VariableList& patterns) {
  for (const ValueId variable : variablesMatching(impl_->graph(), patterns)) impl_->model.frozen.erase(variable);
  impl_->trainer.invalidate();
}

std::vector<SDVariable> SameDiff::trainableVariables() const {
  return impl_->graph().handles(dodiff::trainableVariables(impl_->model));
}

History SameDiff::fit(const DataSet& data, int64_t epochs) { return fit(data, {.epochs = epochs}); }

History SameDiff::fit(const DataSet& data, const FitOptions& options) {
  if (impl_->isFitting) fail("a listener cannot call fit");
  const ScopedValue fitting(impl_->isFitting, true);
  return runFit(*this, impl_->trainer, data, options);
}

double SameDiff::fitBatch(const TensorMap& batch) { return impl_->trainer.step(batch); }

std::vector<KernelProfile> SameDiff::profileTraining(const TensorMap& batch, int repeats) {
  return impl_->trainer.profile(batch, repeats);
}

TrainingProgress SameDiff::getTrainingProgress() const {
  return impl_->model.trainingState ? impl_->model.trainingState->progress : TrainingProgress{};
}

void SameDiff::resetTraining() {
  if (impl_->isFitting) fail("a listener cannot call resetTraining");
  impl_->trainer.invalidate();
  impl_->trainer.state() = {};
  impl_->trainer.stepsOfFinishedCalls = 0;
}

void SameDiff::saveCheckpoint(const std::filesystem::path& path) const {
  Model checkpoint = impl_->model;
  if (!checkpoint.trainingState) checkpoint.trainingState = std::make_shared<TrainingState>();
  saveModel(checkpoint, path);
}

void SameDiff::evaluate(const DataSet& data, const VariableRef& predictions, const std::string& labels,
                        const std::vector<std::reference_wrapper<Metric>>& metrics) const {
  const ValueIds output = {impl_->graph().resolve(predictions)};
  const Feeds feeds(extractAndFold(impl_->graph(), output), {});
  const Executable executable = impl_->compile({output});
  std::vector<std::string> names = feeds.names();
  names.push_back(labels);
  const int64_t batchSize = std::max<int64_t>(fixedBatchSize(feeds).value_or(getTrainingConfig().batchSize), 1);
  Batches batches(data, names, {.batchSize = batchSize, .seed = impl_->model.seed});
  for (TrainingProgress position; const std::optional<Batch> batch = batches.next(position);) {
    if (batch->examples == 0) continue;
    const Tensor predicted = predict(executable, feeds, *batch);
    for (Metric& metric : metrics) metric.add(batch->arrays.at(labels), predicted);
  }
}

}  // namespace dodiff
