#include "graph/model/model_copy.h"

namespace dodiff {

ValueId ModelCopy::addCopyOf(ValueId leaf, const std::string& name) {
  const Value& value = old.value(leaf);
  const ValueId copy = value.variable ? graph->addVariable(std::make_shared<StoredVariable>(*value.variable))
                                      : graph->addConstant(*value.constant);
  graph->names().choose(copy, name);
  if (model_.frozen.contains(leaf)) frozenCopies_.insert(copy);
  return copy;
}

Model ModelCopy::finish() {
  const auto staysVariable = [&](ValueId id) { return copier.find(id) && graph->value(copyOf(id)).variable; };
  const auto remapped = [&]<class T>(const std::map<ValueId, T>& byVariable) {
    std::map<ValueId, T> result;
    for (const auto& [variable, item] : byVariable) {
      if (staysVariable(variable)) result[copyOf(variable)] = item;
    }
    return result;
  };
  graph->setOutputs(copier(old.outputs()));
  graph->scope = old.scope;
  graph->inheritHandles(old, [&](ValueId id) { return copier.find(id); });
  Model next = model_;
  next.graph = graph;
  next.losses = copier(model_.losses);
  next.frozen = frozenCopies_;
  for (const ValueId variable : model_.frozen) {
    if (staysVariable(variable)) next.frozen.insert(copyOf(variable));
  }
  if (next.trainingState) {
    TrainingState& state = *(next.trainingState = std::make_shared<TrainingState>(*model_.trainingState));
    state.updaterStates = remapped(state.updaterStates);
    state.bestValues = remapped(state.bestValues);
  }
  return next;
}

}  // namespace dodiff
