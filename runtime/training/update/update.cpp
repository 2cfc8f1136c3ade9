#include "runtime/training/update/update.h"

#include <algorithm>

#include <fmt/format.h>

#include <dodiff/logic.h>

#include "graph/support/lists.h"
#include "graph/tensor/limits.h"
#include "graph/threads/denormals.h"

namespace dodiff {

Update::Update(const Model& model, const TrainingConfig& config, const Objective& objective,
               const CompileOptions& options)
    : state_(*model.trainingState),
      inputs_(model, config, objective, options),
      average_(*model.graph, state_, joined(objective.trained, objective.statistics), options) {
  const Graph& graph = *model.graph;
  checkGroups(config, graph);
  Formulas whole;
  const auto readDense = [&](size_t i) { return inputs_.addOperand(i, whole.read(inputs_[i].dense), whole); };
  for (size_t i = objective.trained.size(); const ValueId statistic : objective.statistics) {
    const StateSlot& slot = graph.value(statistic).variable;
    whole.changes.push_back({slot, whole.read(slot), castTo(readDense(i++), slot->type().dtype),
                             fmt::format("the new value of {:?}", graph.name(statistic))});
  }
  for (size_t i = 0; i < objective.trained.size(); ++i) {
    Descent& descent = descents_.emplace_back(graph, objective.trained[i], config, keptState(objective.trained[i]));
    if (inputs_[i].dense) {
      descent.addTo(whole, readDense(i));
      continue;
    }
    const SparseGradient& gradient = *inputs_[i].sparse;
    Formulas byBlock{.block = RowUpdate::blockFor(gradient)};
    const SDVariable gradientBlock = byBlock.addBlock(gradient.dataType());
    descent.addTo(byBlock, inputs_.addOperand(i, gradientBlock, byBlock));
    noteSlots(byBlock);
    tables_.emplace_back(std::move(byBlock), gradientBlock, gradient,
                         config.lazyEmbeddings ? ChangingRows::used : descent.changingRows(), options);
  }
  noteSlots(whole);
  if (!whole.changes.empty()) dense_.emplace(std::move(whole), options);
}

UpdaterState Update::keptState(ValueId variable) const {
  const auto kept = state_.updaterStates.find(variable);
  return kept != state_.updaterStates.end() ? withoutAverage(kept->second) : UpdaterState{};
}

bool Update::catchUp() {
  hasCounted_ = false;
  average_.catchUp();
  return std::ranges::all_of(descents_,
                             [&](Descent& descent) { return descent.catchUp(keptState(descent.variable())); });
}

void Update::noteSlots(const Formulas& formulas) {
  for (const Formulas::Change& change : formulas.changes) slots_.push_back(change.slot);
}

std::optional<std::string> Update::run(const TrainingConfig& config) {
  const ScopedValue<const CancelScope*> uncancelled(cancelScope(), nullptr);
  const FlushDenormals flushed;
  if (std::optional<std::string> fault = findFault(config)) return fault;
  average_.prepare();
  apply(nullptr);
  count();
  average_.addStep(config.emaDecay);
  return std::nullopt;
}

void Update::profile(const TrainingConfig& config, Profile* profile) {
  const FlushDenormals flushed;
  if (findFault(config)) return;
  apply(profile);
  if (config.emaDecay > 0) average_.profile(profile);
}

std::optional<std::string> Update::findFault(const TrainingConfig& config) {
  std::optional<std::string> fault = inputs_.prepare();
  for (const Descent& descent : descents_) descent.prepare(config, state_.progress);
  if (!fault && dense_) fault = dense_->findFault();
  for (RowUpdate& table : tables_) {
    if (!fault) fault = table.findFault();
  }
  return fault;
}

void Update::apply(Profile* profile) {
  if (dense_) dense_->apply(profile);
  for (RowUpdate& table : tables_) table.apply(profile);
}

void Update::count() {
  for (Descent& descent : descents_) {
    UpdaterState& kept = state_.updaterStates[descent.variable()];
    if (!hasCounted_) carryAverage(std::exchange(kept, descent.state()), kept);
    kept.updates = ++descent.state().updates;
  }
  hasCounted_ = true;
}

}  // namespace dodiff
