#include "runtime/training/objective.h"

#include <algorithm>
#include <map>

#include <dodiff/arithmetic.h>
#include <dodiff/logic.h>
#include <dodiff/reduce.h>

#include "graph/copy.h"
#include "graph/support/fail.h"
#include "graph/walk.h"
#include "passes/autodiff/differentiate.h"
#include "passes/specialize/extract_and_fold.h"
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

}  // namespace

Graph lossGraph(const Model& model) {
  const ValueIds losses = model.losses.empty() ? defaultOutputs(*model.graph) : model.losses;
  if (model.losses.empty() && losses.size() != 1) {
    fail("cannot tell the loss among the graph's {} outputs; name it with setLossVariables", losses.size());
  }
  Graph graph = extractAndFold(*model.graph, losses);
  SDVariable total;
  for (const SDVariable& loss : graph.handles(graph.outputs())) {
    if (!isFloat(loss.dataType()))
      fail("the loss {:?} is {}, but it must be floating-point", loss.name(), loss.dataType());
    const SDVariable part = sum(castTo(loss, total ? total.dataType() : updateType(loss.dataType())));
    total = total ? total + part : part;
  }
  graph.setOutputs({graph.idOf(total)});
  return graph;
}

ValueIds trainableVariables(const Model& model) {
  const Graph& graph = *model.graph;
  std::set<ValueId> excluded = model.frozen;
  for (const ValueId statistic : runningStatistics(graph)) excluded.insert(statistic);
  ValueIds variables = leaves(graph, kVariable);
  std::erase_if(variables, [&](ValueId id) { return excluded.contains(id) || !isFloat(graph.type(id).dtype); });
  return variables;
}

Objective::Objective(const Model& model, Mode mode) : graph(lossGraph(model)) {
  bindMode(graph, mode);
  takesKey = bindRandomKey(graph);
  const std::map<ValueId, ValueId> newStatistics = trainBatchNorms(graph, model, mode);

  const std::map<Stored, ValueId> reached = variablesOf(graph);
  ValueIds weights;
  for (const ValueId variable : trainableVariables(model)) {
    const auto copy = reached.find(model.graph->value(variable).variable.get());
    if (copy == reached.end()) continue;
    trained.push_back(variable);
    weights.push_back(copy->second);
  }
  if (trained.empty())
    fail("there is nothing to train: the loss depends on no variable{}",
         model.frozen.empty() ? "" : " that is not frozen");

  ValueIds outputs = graph.outputs();
  for (const SDVariable& gradient : graph.handles(differentiate(graph, outputs[0], weights))) {
    outputs.push_back(graph.idOf(castTo(gradient, updateType(gradient.dataType()))));
  }
  for (const auto& [variable, value] : newStatistics) {
    statistics.push_back(variable);
    outputs.push_back(value);
  }
  graph.setOutputs(outputs);
}

}  // namespace dodiff
