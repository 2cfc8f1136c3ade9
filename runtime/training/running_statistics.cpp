#include "runtime/training/running_statistics.h"

#include <algorithm>
#include <array>

#include <dodiff/arithmetic.h>
#include <dodiff/logic.h>
#include <dodiff/norms.h>

#include "graph/fail.h"
#include "graph/lists.h"
#include "graph/walk.h"
#include "ops/known_ops.h"
#include "passes/rewrite.h"
#include "runtime/training/objective.h"

namespace dodiff {
namespace {

/// The positions of the mean and the variance among a batch norm's operands.
constexpr std::array<size_t, 2> kStatistics = {3, 4};

/// A variable's identity, which holds across copies of a graph.
using Stored = const StoredVariable*;

ValueId beforeCast(const Graph& graph, ValueId value) {
  return graph.producer(value).is(kCast) ? graph.producer(value).inputs[0] : value;
}

/// The values that batch norms read as their mean or variance, also from within branches and loops.
ValueIds statisticsOf(const Graph& graph, bool onlyImported) {
  ValueIds values;
  for (const Node& node : graph.nodes()) {
    if (node.is(kBatchNorm) && (!onlyImported || node.attributes.get<bool>("imported"))) {
      for (const size_t i : kStatistics) values.push_back(beforeCast(graph, node.inputs[i]));
    }
    if (!node.op->traits.controlFlow) continue;
    for (const Region& region : node.regions) {
      const ValueIds inner = statisticsOf(*region, onlyImported);
      // The parameters stand for the last operands.
      auto operand = node.inputs.rbegin();
      for (auto parameter = region->inputs().rbegin(); parameter != region->inputs().rend(); ++parameter, ++operand) {
        if (std::ranges::count(inner, *parameter) > 0) values.push_back(beforeCast(graph, *operand));
      }
    }
  }
  return values;
}

/// The variables of a graph, by their identity.
std::map<Stored, ValueId> variablesOf(const Graph& graph) {
  std::map<Stored, ValueId> variables;
  for (const ValueId leaf : leaves(graph, kVariable)) variables[graph.value(leaf).variable.get()] = leaf;
  return variables;
}

/// Lets batch norms use the statistics of the batch, and moves their running statistics toward these.
class BatchNormTraining {
 public:
  BatchNormTraining(const Model& model, Mode mode) : mode_(mode) {
    for (const auto& [stored, id] : variablesOf(*model.graph)) {
      if (!model.frozen.contains(id)) unfrozen_[stored] = id;
    }
  }

  /// Returns, for each variable of the model that changes, its new value in the graph.
  std::map<ValueId, ValueId> applyTo(Graph& graph) {
    if (std::ranges::none_of(graph.nodes(), [&](const Node& node) { return trains(graph, node); })) return {};
    checkOtherReaders(graph);
    const size_t kept = graph.outputs().size();
    const Rule rule = [&](const Site& site) { return trains(site.graph(), site.node()) ? replace(site) : Variables{}; };
    rewrite(graph, {&rule, 1});
    std::map<ValueId, ValueId> newValues;
    for (const auto& [variable, place] : places_) newValues[variable] = graph.outputs()[place];
    graph.setOutputs(partOf(graph.outputs(), 0, kept));
    return newValues;
  }

 private:
  static Stored statistic(const Graph& graph, const Node& node, size_t operand) {
    return graph.value(beforeCast(graph, node.inputs[operand])).variable.get();
  }

  bool trains(const Graph& graph, const Node& node) const {
    return node.is(kBatchNorm) && (mode_ == Mode::trainingAlsoImported || !node.attributes.get<bool>("imported")) &&
           std::ranges::all_of(kStatistics, [&](size_t i) { return unfrozen_.contains(statistic(graph, node, i)); });
  }

  /// Exporters merge tensors with equal values, such as the variances of layers that were never trained.
  void checkOtherReaders(const Graph& graph) const {
    const std::vector<size_t> uses = useCounts(graph);
    std::map<ValueId, size_t> usesAsStatistic;
    for (const Node& node : graph.nodes()) {
      if (!trains(graph, node)) continue;
      for (const size_t i : kStatistics) ++usesAsStatistic[beforeCast(graph, node.inputs[i])];
    }
    for (const auto& [variable, count] : usesAsStatistic) {
      if (uses[variable] <= count) continue;
      fail("{:?} is a batch norm's running statistic, but something else reads it too; freeze it",
           graph.name(variable));
    }
  }

  Variables replace(const Site& site) {
    const nn::BatchNormConfig config{.epsilon = site.attr<double>("epsilon"),
                                     .momentum = site.attr<double>("momentum"),
                                     .axis = site.attr<int64_t>("axis")};
    const nn::Normalized batch = nn::batchNormTraining(site.arg(0), site.arg(1), site.arg(2), config);
    moveToward(site, kStatistics[0], batch.mean);
    moveToward(site, kStatistics[1], batch.variance);
    return {batch.output};
  }

  /// A layer that is applied twice moves its statistics twice.
  void moveToward(const Site& site, size_t operand, const SDVariable& target) {
    Graph& graph = site.graph();
    const ValueId variable = unfrozen_.at(statistic(site.graph(), site.node(), operand));
    ValueIds outputs = graph.outputs();
    const auto [place, isNew] = places_.try_emplace(variable, outputs.size());
    if (isNew) outputs.push_back(beforeCast(graph, graph.idOf(site.arg(operand))));
    ValueId& latest = outputs[place->second];
    const DType wide = updateType(graph.type(latest).dtype);
    const auto momentum = site.attr<double>("momentum");
    latest = graph.idOf(castTo(graph.handle(latest), wide) * momentum + castTo(target, wide) * (1 - momentum));
    graph.setOutputs(outputs);
  }

  Mode mode_;
  std::map<Stored, ValueId> unfrozen_;
  /// While the graph is rewritten, the new values are outputs behind the loss, at these places.
  std::map<ValueId, size_t> places_;
};

}  // namespace

ValueIds runningStatistics(const Graph& graph) { return statisticsOf(graph, false); }

ValueIds importedStatistics(const Graph& graph) {
  ValueIds constants = statisticsOf(graph, true);
  std::erase_if(constants, [&](ValueId id) { return !graph.producer(id).is(kConstant); });
  return constants;
}

std::map<ValueId, ValueId> trainBatchNorms(Graph& graph, const Model& model, Mode mode) {
  return BatchNormTraining(model, mode).applyTo(graph);
}

}  // namespace dodiff
