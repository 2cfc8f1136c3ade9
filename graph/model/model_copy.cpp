#include "graph/model/model_copy.h"

#include <algorithm>

namespace dodiff {

Tensor contentsOf(const Value& leaf) { return leaf.variable ? leaf.variable->value() : leaf.constant.value(); }

Value leafLike(const Value& leaf, const Tensor& contents) {
  if (leaf.variable) return {.type = Type::of(contents), .variable = makeStoredVariable(contents)};
  return {.type = Type::of(contents), .constant = retained(contents)};
}

ValueId ModelCopy::addCopyOf(ValueId leaf, const std::string& name) {
  const Value& value = old.value(leaf);
  const ValueId copy = value.variable ? graph->addVariable(std::make_shared<StoredVariable>(*value.variable))
                                      : graph->addConstant(*value.constant);
  graph->names().choose(copy, name);
  originals_[copy] = leaf;
  return copy;
}

std::set<ValueId> ModelCopy::remapped(const std::set<ValueId>& variables) const {
  std::set<ValueId> result;
  for (const ValueId variable : variables) {
    if (staysVariable(variable)) result.insert(copyOf(variable));
  }
  for (const auto& [copy, original] : originals_) {
    if (variables.contains(original)) result.insert(copy);
  }
  return result;
}

TrainingSetup ModelCopy::remapped(TrainingSetup setup) const {
  const auto remap = [&]<class T>(std::map<ValueId, T>& byVariable) {
    for (auto& [variable, item] : std::exchange(byVariable, {})) {
      if (staysVariable(variable)) byVariable[copyOf(variable)] = std::move(item);
    }
  };
  setup.losses = copier(setup.losses);
  if (setup.chosenVariables) setup.chosenVariables = remapped(*setup.chosenVariables);
  if (setup.trainingState) {
    TrainingState& state = *(setup.trainingState = std::make_shared<TrainingState>(*setup.trainingState));
    remap(state.updaterStates);
    remap(state.bestValues);
  }
  return setup;
}

void ModelCopy::remap(Annotations& annotations) const {
  for (auto& [id, value] : std::exchange(annotations.values, {})) {
    if (const std::optional<ValueId> copy = copier.find(id)) annotations.values.emplace(*copy, std::move(value));
  }
  std::erase_if(annotations.inputs, [&](ValueId input) { return !copier.find(input); });
  annotations.inputs = copier(annotations.inputs);
}

Model ModelCopy::finish() {
  graph->setOutputs(copier(old.outputs()));
  graph->scope = old.scope;
  graph->inheritHandles(old, [&](ValueId id) { return copier.find(id); });
  Model next = model_;
  next.graph = graph;
  next.frozen = remapped(model_.frozen);
  remap(next.annotations);
  next.setup(0) = remapped(model_.setup(0));
  for (TrainingSetup& trainer : next.trainers) {
    const bool stays = std::ranges::all_of(trainer.losses, [&](ValueId loss) { return copier.find(loss).has_value(); });
    trainer = stays ? remapped(trainer) : TrainingSetup{};
  }
  return next;
}

}  // namespace dodiff
