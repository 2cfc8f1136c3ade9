#include "runtime/training/objective.h"

#include <algorithm>
#include <map>

#include <dodiff/arithmetic.h>
#include <dodiff/logic.h>
#include <dodiff/reduce.h>
#include <dodiff/shape.h>

#include "graph/copy.h"
#include "graph/support/fail.h"
#include "graph/walk.h"
#include "passes/autodiff/differentiate.h"
#include "passes/specialize/extract_and_fold.h"
#include "passes/specialize/simplify_loss.h"
#include "runtime/training/running_statistics.h"

namespace dodiff {
namespace {

/// A variable's identity, which holds across copies of a graph.
using Stored = const StoredVariable*;

/// The variables of a graph, by their identity.
std::map<Stored, ValueId> variablesOf(const Graph& graph) {
  std::map<Stored, ValueId> variables;
  for (const ValueId leaf : leaves(graph, kVariable)) variables[graph.value(leaf).variable.get()] = leaf;
  return variables;
}

bool isChosen(ValueId variable, const TrainingSetup& setup) {
  return !setup.chosenVariables || setup.chosenVariables->contains(variable);
}

}  // namespace

Model seenBy(size_t trainer, const Model& model) {
  return {model.setup(trainer), model.graph, model.seed, model.frozen};
}

ValueIds lossesOf(const Graph& graph, const TrainingSetup& setup) {
  if (!setup.losses.empty()) return setup.losses;
  ValueIds outputs = defaultOutputs(graph);
  if (outputs.size() != 1)
    fail("cannot tell the loss among the graph's {} outputs; name it with setLossVariables", outputs.size());
  return outputs;
}

std::set<ValueId> variablesInTraining(size_t trainer, const Model& model) {
  const TrainingSetup& setup = model.setup(trainer);
  if (setup.losses.empty() && !model.trainers.empty()) return {};
  std::set<ValueId> variables;
  for (const ValueId id : leaves(*model.graph, kVariable)) {
    if (isChosen(id, setup) && !model.frozen.contains(id) && isFloat(model.graph->type(id).dtype)) variables.insert(id);
  }
  return variables;
}

Graph lossGraph(const Model& model) {
  Graph graph = extractAndFold(*model.graph, lossesOf(*model.graph, model));
  SDVariable total;
  for (const SDVariable& loss : graph.handles(graph.outputs())) {
    if (!isFloat(loss.dataType()))
      fail("the loss {:?} is {}, but it must be floating-point", loss.name(), loss.dataType());
    const SDVariable part = sum(castTo(loss, total ? total.dataType() : updateType(loss.dataType())));
    total = total ? total + part : part;
  }
  graph.setOutputs({graph.idOf(total)});
  simplifyLoss(graph);
  return graph;
}

ValueIds trainableVariables(const Model& model) {
  const Graph& graph = *model.graph;
  std::set<ValueId> excluded = model.frozen;
  for (const ValueId statistic : runningStatistics(graph)) excluded.insert(statistic);
  ValueIds variables = leaves(graph, kVariable);
  std::erase_if(variables, [&](ValueId id) {
    return !isChosen(id, model) || excluded.contains(id) || !isFloat(graph.type(id).dtype);
  });
  return variables;
}

Objective::Objective(const Model& model, Mode mode, int64_t leastSparseTable) : graph(lossGraph(model)) {
  bindMode(graph, mode);
  takesKey = bindRandomKey(graph);
  std::map<ValueId, ValueId> newStatistics = trainBatchNorms(graph, model, mode);
  if (model.chosenVariables) {
    const ValueIds own = runningStatisticsBeside(*model.graph, *model.chosenVariables);
    std::erase_if(newStatistics, [&](const auto& entry) { return !std::ranges::binary_search(own, entry.first); });
  }

  const std::map<Stored, ValueId> reached = variablesOf(graph);
  ValueIds weights;
  for (const ValueId variable : trainableVariables(model)) {
    const auto copy = reached.find(model.graph->value(variable).variable.get());
    if (copy == reached.end()) continue;
    trained.push_back(variable);
    weights.push_back(copy->second);
  }
  if (trained.empty())
    fail("there is nothing to train: the loss depends on no variable{}{}",
         model.chosenVariables ? " of the trainer" : "", model.frozen.empty() ? "" : " that is not frozen");

  ValueIds outputs = graph.outputs();
  ValueSet tables = embeddingTables(graph, outputs[0], weights);
  std::erase_if(tables, [&](ValueId table) { return elementCount(graph.type(table).sizes()) < leastSparseTable; });
  const SDVariable loss = graph.handle(outputs[0]);
  const auto origin = attributeToGradientOf(graph, graph.producer(outputs[0]));
  gradients = gradientsOf({loss}, {onesLike(loss)}, weights, tables);
  for (const auto& [variable, value] : newStatistics) {
    statistics.push_back(variable);
    outputs.push_back(value);
  }
  graph.setOutputs(outputs);
}

}  // namespace dodiff
