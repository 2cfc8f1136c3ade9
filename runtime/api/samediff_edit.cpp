// SameDiff's functions for changing what a graph already has.

#include <algorithm>

#include <fmt/ranges.h>

#include "graph/support/fail.h"
#include "graph/support/lists.h"
#include "graph/walk.h"
#include "runtime/api/samediff_impl.h"
#include "runtime/api/weight_tying.h"
#include "runtime/training/update/parameter_groups.h"

namespace dodiff {
namespace {

Value asVariable(const Tensor& value) { return {.type = Type::of(value), .variable = makeStoredVariable(value)}; }
Value asConstant(const Tensor& value) { return {.type = Type::of(value), .constant = retained(value)}; }

/// Drops what training keeps under the id of a variable that no longer is one.
void forget(ValueId variable, Model& model) {
  model.frozen.erase(variable);
  for (size_t trainer = 0; trainer < model.setupCount(); ++trainer) {
    TrainingSetup& setup = model.setup(trainer);
    if (setup.chosenVariables) setup.chosenVariables->erase(variable);
    if (!setup.trainingState) continue;
    setup.trainingState->updaterStates.erase(variable);
    setup.trainingState->bestValues.erase(variable);
  }
}

std::shared_ptr<TrainingState> independentCopy(const TrainingState& original) {
  auto copy = std::make_shared<TrainingState>(original);
  for (auto& [variable, state] : copy->updaterStates) {
    for (auto& [name, slot] : state.tensors) slot = makeStoredVariable(slot->value());
  }
  return copy;
}

}  // namespace

std::map<ValueId, Value> asVariables(Graph& graph, const ValueIds& values) {
  std::map<ValueId, Value> leaves;
  for (const ValueId id : values) {
    if (!graph.value(id).variable) leaves[id] = asVariable(graph.handle(id).getArr());
  }
  return leaves;
}

void SameDiff::Impl::setLeaves(const std::map<ValueId, Value>& leaves) {
  if (leaves.empty()) return;
  // Shape inference may fail with a new constant, so this works on a copy, and a failure changes nothing.
  Graph changed = graph();
  const auto place = [&] {
    return fmt::format(
        "cannot change {}",
        fmt::join(mapped(leaves, [&](const auto& leaf) { return fmt::format("{:?}", graph().name(leaf.first)); }),
                  ", "));
  };
  withContext(place, [&] { changed.setLeaves(leaves); });
  graph() = std::move(changed);
  forgetCompiled();
}

void SameDiff::Impl::edit(std::string_view function, const std::function<Model()>& edited) {
  if (isFitting) fail("a listener cannot call {}", function);
  if (graph().openTransactions > 0) fail("{} cannot be called while a branch, a loop or a gradient is built", function);
  Model next = edited();
  // Handles and name scopes point to the old object.
  if (next.graph != model.graph) graph() = std::move(*next.graph);
  next.graph = model.graph;
  model = std::move(next);
  forgetCompiled();
  forgetEmptyGroups();
}

void SameDiff::Impl::forgetEmptyGroups() {
  const auto listsGroups = [](const auto& setting) { return setting.first == "groups" && !setting.second.empty(); };
  for (size_t trainer = 0; trainer < model.setupCount(); ++trainer) {
    if (std::ranges::none_of(model.setup(trainer).trainingSettings, listsGroups)) continue;
    if (TrainingConfig config = step(trainer).config(); dropEmptyGroups(config, graph()))
      step(trainer).setConfig(config);
  }
}

void SameDiff::Impl::forgetCompiled() {
  compiled.clear();
  problems.clear();
  for (TrainingStep& kept : steps) kept.invalidate();
  base.prune(graph());
}

void SameDiff::convertToVariables(const VariableList& constants) {
  impl_->setLeaves(asVariables(impl_->graph(), impl_->graph().resolve(constants)));
}

void SameDiff::convertToConstants(const VariableList& variables) {
  if (impl_->isFitting) fail("a listener cannot call convertToConstants");
  std::map<ValueId, Value> leaves;
  for (const ValueId id : impl_->graph().resolve(variables))
    leaves[id] = asConstant(impl_->graph().handle(id).getArr());
  impl_->setLeaves(leaves);
  for (const auto& [id, value] : leaves) forget(id, impl_->model);
  impl_->forgetEmptyGroups();
}

void SameDiff::tieVariables(const VariableList& variables) {
  impl_->edit("tieVariables", [&] { return tied(impl_->model, impl_->graph().resolve(variables)); });
}

void SameDiff::untieVariable(const VariableRef& variable) {
  impl_->edit("untieVariable", [&] { return untied(impl_->model, impl_->graph().resolve(variable)); });
}

Tensor SameDiff::getArrForVarName(const std::string& name) const { return getVariable(name).getArr(); }

void SameDiff::setArrayForVariable(const VariableRef& variable, const Tensor& value) {
  Graph& graph = impl_->graph();
  const ValueId id = graph.resolve(variable);
  if (graph.producer(id).is(kConstant) && Type::of(value) == graph.type(id)) {
    impl_->setLeaves({{id, asConstant(value)}});
  } else if (graph.producer(id).is(kConstant)) {
    fail("cannot set {:?}, which is {}, to {}", graph.name(id), graph.type(id), Type::of(value));
  } else {
    graph.handle(id).setArray(value);
  }
}

void SameDiff::renameVariable(const VariableRef& variable, const std::string& name) {
  const ValueId id = impl_->graph().resolve(variable);
  const std::string old = impl_->graph().name(id);
  if (name != old) impl_->graph().names().checkAvailable(name);
  for (size_t trainer = 0; trainer < impl_->model.setupCount(); ++trainer) {
    TrainingStep& step = impl_->step(trainer);
    if (TrainingConfig config = step.config(); followRename(config, old, name)) step.setConfig(config);
    // A pattern may match only one of the two names.
    step.invalidate();
  }
  impl_->graph().names().choose(id, name);
}

SameDiff SameDiff::dup() const {
  SameDiff copy;
  Model& model = copy.impl_->model = impl_->model;
  model.graph = std::make_shared<Graph>(impl_->graph());
  model.graph->scope.clear();
  model.graph->openTransactions = 0;
  std::map<ValueId, Value> variables;
  for (const ValueId id : leaves(*model.graph, kVariable)) {
    const Value& original = model.graph->value(id);
    variables[id] = {.type = original.type, .variable = std::make_shared<StoredVariable>(*original.variable)};
  }
  model.graph->setLeaves(variables);
  for (size_t trainer = 0; trainer < model.setupCount(); ++trainer) {
    if (std::shared_ptr<TrainingState>& state = model.setup(trainer).trainingState) state = independentCopy(*state);
  }
  copy.impl_->base = impl_->base;
  copy.impl_->source = impl_->source;
  copy.impl_->options = impl_->options;
  copy.setSeed(model.seed);
  return copy;
}

}  // namespace dodiff
