#include "runtime/training/running_statistics.h"

#include <algorithm>
#include <array>
#include <ranges>
#include <set>

#include <dodiff/logic.h>

#include "graph/build.h"
#include "graph/copy.h"
#include "graph/model/sharing.h"
#include "graph/support/fail.h"
#include "graph/support/lists.h"
#include "graph/walk.h"
#include "ops/control_flow/ops.h"
#include "ops/nn/batch_norm.h"
#include "ops/support/known_ops.h"
#include "ops/support/operands.h"

namespace dodiff {
namespace {

constexpr std::array kStatistics = {kRunningMean, kRunningVariance};

/// Importers put such nodes between a statistic and its layer.
bool passesOn(const Node& node) { return isIdentity(node) || node.is(kCast) || node.is(kReshape); }

bool isBatchNorm(const Node& node) { return node.is(kBatchNorm) || node.is(kTrainingBatchNorm); }

/// The leaf that an operand comes from, through casts and reshapes. A batch norm may also take a statistic from the
/// results of another.
std::optional<ValueId> leafBehind(const Graph& graph, const Node& node, size_t operand) {
  const bool isStatistic = isBatchNorm(node) && operand >= kRunningMean;
  for (ValueId value = node.inputs[operand];;) {
    const Node& producer = graph.producer(value);
    if (producer.isLeaf()) return value;
    const bool isTakenOver =
        isStatistic && producer.is(kTrainingBatchNorm) && value == producer.outputs[1 + operand - kRunningMean];
    if (!isTakenOver && !passesOn(producer)) return std::nullopt;
    value = producer.inputs[isTakenOver ? operand : 0];
  }
}

/// A node of a graph, or of a region at any depth in it.
struct Reader {
  const Node* node;
  /// For each operand, the leaf of that graph for which it stands, if any.
  std::vector<std::optional<ValueId>> leaves;
};

/// The node itself or, for a branch or a loop, the nodes inside.
std::vector<Reader> readersIn(const Graph& graph, const Node& node) {
  if (node.isLeaf() || passesOn(node)) return {};
  std::vector<std::optional<ValueId>> operands;
  for (size_t i = 0; i < node.inputs.size(); ++i) operands.push_back(leafBehind(graph, node, i));
  if (!node.op->traits.controlFlow) return {{&node, operands}};
  std::vector<Reader> readers;
  for (const Region& region : node.regions) {
    std::map<std::optional<ValueId>, std::optional<ValueId>> outside;
    for (size_t i = 1; const ValueId parameter : region->inputs()) outside[parameter] = operands[i++];
    for (const Node& inner : region->nodes()) {
      for (const Reader& reader : readersIn(*region, inner)) {
        readers.push_back({reader.node, mapped(reader.leaves, [&](const auto& leaf) { return outside[leaf]; })});
      }
    }
  }
  return readers;
}

std::vector<Reader> readersIn(const Graph& graph) {
  std::vector<Reader> readers;
  for (const Node& node : graph.nodes()) std::ranges::move(readersIn(graph, node), std::back_inserter(readers));
  return readers;
}

/// The leaves that are the running statistics of the chosen batch norms, each once.
ValueIds statisticsOf(const std::vector<Reader>& readers, const std::function<bool(const Reader&)>& isChosen) {
  std::set<ValueId> statistics;
  for (const Reader& reader : readers) {
    if (!isBatchNorm(*reader.node) || !isChosen(reader)) continue;
    for (const size_t i : kStatistics) {
      if (reader.leaves[i]) statistics.insert(*reader.leaves[i]);
    }
  }
  return {statistics.begin(), statistics.end()};
}

/// An imported batch norm stays in inference mode unless `TrainingConfig::trainImportedLayers` is set.
bool isFrozenByDefault(const Reader& layer) {
  return layer.node->is(kBatchNorm) && layer.node->attributes.get<bool>("imported");
}

/// Copies a graph with its batch norms in training mode, and follows their statistics from one layer to the next.
/// Branches and loops get further operands and results, through which the statistics pass in and out.
class TrainingCopy {
 public:
  TrainingCopy(const Graph& source, Graph& target, Mode mode)
      : copier(source, target), source_(source), target_(target), mode_(mode) {}

  bool trains(const Reader& reader) const {
    const auto canUpdate = [&](size_t i) { return reader.leaves[i] && variables.contains(*reader.leaves[i]); };
    return isBatchNorm(*reader.node) && (mode_ == Mode::trainingAlsoImported || !isFrozenByDefault(reader)) &&
           std::ranges::all_of(kStatistics, canUpdate);
  }

  ValueIds updatedBy(const std::vector<Reader>& readers) const {
    return statisticsOf(readers, std::bind_front(&TrainingCopy::trains, this));
  }

  /// Copies all but the leaves that are bound.
  void run() {
    for (const Node& node : source_.nodes()) {
      const ScopedValue origin(target_.origin, source_.originOf(node));
      const ValueIds updated = updatedBy(readersIn(source_, node));
      // A gradient may compute a layer again, which is not another application of it.
      if (updated.empty() || node.origin.gradient) {
        copier.copyUpTo(node.outputs);
      } else {
        const Variables results = node.regions.empty() ? copyLayer(node) : copyControlFlow(node, updated);
        copier.bind(node.outputs, target_.idsOf(results));
      }
    }
  }

  GraphCopier copier;
  /// For each leaf of the source that may be updated, the variable of the model for which it stands.
  std::map<ValueId, ValueId> variables;
  /// For each variable of the model that is updated, its value so far.
  std::map<ValueId, SDVariable> latest;

 private:
  /// How the statistics are threaded through a branch or a loop.
  struct Threading {
    /// Those that each iteration takes over from the one before.
    ValueIds carried;
    /// Those that a scan reads as sequences, so that each iteration has a slice of its own.
    ValueIds sliced;
    /// Where the carried ones go among the parameters, and both kinds among the results.
    size_t states = 0;
    /// Where the sliced ones go among the parameters.
    size_t firstCapture = 0;
  };

  std::optional<ValueId> variableBehind(const Node& node, size_t operand) const {
    const std::optional<ValueId> leaf = leafBehind(source_, node, operand);
    return leaf && variables.contains(*leaf) ? std::optional(variables.at(*leaf)) : std::nullopt;
  }

  Variables copyLayer(const Node& node) {
    const BuildContext layer(node, target_.handles(copier(node.inputs)));
    const nn::Normalized batch = normalizedByBatch(layer);
    Variables results = {batch.output};
    for (const auto& [i, goal] : {std::pair(kRunningMean, batch.mean), std::pair(kRunningVariance, batch.variance)}) {
      SDVariable& running = latest.at(*variableBehind(node, i));
      running = movedToward(running, goal, layer);
      if (node.is(kTrainingBatchNorm)) results.push_back(movedToward(layer.arg(i), goal, layer));
    }
    return results;
  }

  Threading threadingThrough(const Node& node, const ValueIds& updated) const {
    Threading threading;
    if (!node.is(kIf)) threading = {.states = BodyParts(node).states, .firstCapture = BodyParts(node).firstCapture()};
    const auto sequences = std::views::iota(1 + threading.states, 1 + threading.firstCapture);
    for (const ValueId leaf : updated) {
      const ValueId variable = variables.at(leaf);
      const bool isSliced =
          std::ranges::any_of(sequences, [&](size_t i) { return variableBehind(node, i) == variable; });
      ValueIds& list = isSliced ? threading.sliced : threading.carried;
      if (std::ranges::count(list, variable) == 0) list.push_back(variable);
    }
    return threading;
  }

  Variables latestOf(const ValueIds& list) const {
    return mapped(list, [&](ValueId variable) { return latest.at(variable); });
  }

  Variables copyControlFlow(const Node& node, const ValueIds& updated) {
    const Threading threading = threadingThrough(node, updated);
    const auto& [carried, sliced, states, firstCapture] = threading;
    const Variables given = target_.handles(copier(node.inputs));
    const Variables operands =
        joined(partOf(given, 0, 1 + states), latestOf(carried), partOf(given, 1 + states, 1 + firstCapture),
               latestOf(sliced), partOf(given, 1 + firstCapture));
    Attributes attributes = node.attributes;
    if (!node.is(kIf)) attributes.set("states", static_cast<int64_t>(states + carried.size()));
    if (node.is(kScan)) attributes.set("sequences", static_cast<int64_t>(firstCapture - states + sliced.size()));
    const Variables results =
        applyAll(*node.op, operands, attributes,
                 mapped(node.regions, [&](const Region& region) { return copyRegion(node, *region, threading); }));
    size_t next = states;
    for (const ValueId variable : joined(carried, sliced)) latest[variable] = results[next++];
    return joined(partOf(results, 0, states), partOf(results, next));
  }

  Region copyRegion(const Node& node, const Graph& region, const Threading& threading) const {
    const auto copy = std::make_shared<Graph>();
    TrainingCopy inner(region, *copy, mode_);
    const auto keepParameters = [&](size_t begin, size_t end) {
      for (size_t i = begin; i < end; ++i) {
        inner.copier.copy(region.producer(region.inputs()[i]));
        if (const auto variable = variableBehind(node, i + 1)) inner.variables[region.inputs()[i]] = *variable;
      }
    };
    const auto addParameters = [&](const ValueIds& list, size_t droppedAxes) {
      for (const ValueId variable : list) {
        const SDVariable& whole = latest.at(variable);
        const Type type{whole.dataType(), partOf(whole.getShape(), droppedAxes)};
        inner.latest[variable] = copy->handle(copy->addParameter({.type = type}));
      }
    };
    keepParameters(0, threading.states);
    addParameters(threading.carried, 0);
    keepParameters(threading.states, threading.firstCapture);
    addParameters(threading.sliced, 1);
    keepParameters(threading.firstCapture, region.inputs().size());
    inner.run();
    const ValueIds results = inner.copier(region.outputs());
    const ValueIds statistics = copy->idsOf(inner.latestOf(joined(threading.carried, threading.sliced)));
    copy->setOutputs(joined(partOf(results, 0, threading.states), statistics, partOf(results, threading.states)));
    return copy;
  }

  const Graph& source_;
  Graph& target_;
  Mode mode_;
};

/// A variable cannot be both a statistic and a weight, nor both a mean and a variance.
void checkOtherReaders(const Graph& graph, const TrainingCopy& copy, const std::vector<Reader>& readers) {
  const ValueIds updated = copy.updatedBy(readers);
  for (const Reader& reader : readers) {
    const bool takesStatistics = copy.trains(reader) && reader.leaves[kRunningMean] != reader.leaves[kRunningVariance];
    for (size_t i = 0; i < reader.leaves.size(); ++i) {
      const bool isAllowed = (takesStatistics && i >= kRunningMean) || reader.node->op->role(i) == Role::sizesOnly;
      if (isAllowed || !reader.leaves[i] || !std::ranges::binary_search(updated, *reader.leaves[i])) continue;
      fail("{:?} is a batch norm's running statistic, but something else reads it too; untie or freeze it",
           graph.name(*reader.leaves[i]));
    }
  }
}

/// For each variable of a part of the model that is not frozen, its id in the model.
std::map<ValueId, ValueId> unfrozenVariables(const Graph& part, const Model& model) {
  std::map<const StoredVariable*, ValueId> inPart;
  for (const ValueId id : leaves(part, kVariable)) inPart[part.value(id).variable.get()] = id;
  std::map<ValueId, ValueId> variables;
  for (const ValueId id : leaves(*model.graph, kVariable)) {
    const auto found = inPart.find(model.graph->value(id).variable.get());
    if (found != inPart.end() && !model.frozen.contains(id)) variables[found->second] = id;
  }
  return variables;
}

}  // namespace

ValueIds runningStatistics(const Graph& graph) {
  return statisticsOf(readersIn(graph), [](const Reader&) { return true; });
}

ValueIds runningStatisticsBeside(const Graph& graph, const std::set<ValueId>& variables) {
  const auto isAmong = [&](const std::optional<ValueId>& leaf) { return leaf && variables.contains(*leaf); };
  return statisticsOf(readersIn(graph), [&](const Reader& layer) {
    return std::ranges::any_of(layer.leaves | std::views::drop(1), isAmong);
  });
}

ValueIds importedStatistics(const Graph& graph) {
  const auto isImported = [](const Reader& layer) { return isFrozenByDefault(layer) || !layer.node->is(kBatchNorm); };
  ValueIds constants = statisticsOf(readersIn(graph), isImported);
  std::erase_if(constants, [&](ValueId id) { return !graph.producer(id).is(kConstant); });
  return constants;
}

std::map<ValueId, ValueId> trainBatchNorms(Graph& graph, const Model& model, Mode mode) {
  Graph training;
  TrainingCopy copy(graph, training, mode);
  copy.variables = unfrozenVariables(graph, model);
  const std::vector<Reader> readers = readersIn(graph);
  const ValueIds updated = copy.updatedBy(readers);
  if (updated.empty()) return {};
  checkOtherReaders(graph, copy, readers);

  for (const ValueId leaf : updated) {
    copy.latest[copy.variables.at(leaf)] = widened(training.handle(copy.copier.copyUpTo({&leaf, 1})[0]));
  }
  copy.run();
  training.setOutputs(copy.copier(graph.outputs()));
  std::map<ValueId, ValueId> newValues;
  for (const auto& [variable, value] : copy.latest) newValues[variable] = training.idOf(value);
  graph = std::move(training);
  return newValues;
}

}  // namespace dodiff
