#include "runtime/exec/graph_executor.h"

#include <algorithm>
#include <chrono>
#include <ranges>
#include <unordered_map>
#include <unordered_set>

#include "graph/copy.h"
#include "graph/evaluate.h"
#include "graph/support/machine.h"
#include "graph/tensor/convert.h"
#include "graph/threads/parallel.h"
#include "graph/walk.h"
#include "passes/pipeline.h"
#include "passes/specialize/sink_weights.h"
#include "runtime/lower/lower.h"

namespace dodiff {
namespace {

double bytesOf(std::span<const Tensor> tensors) {
  size_t total = 0;
  for (const Tensor& tensor : tensors) total += tensor.bytes().size();
  return static_cast<double>(total);
}

/// Copies only into an output that is to be written in place.
void deliver(const Tensor& result, Tensor& output, size_t index) {
  if (!output.isBorrowed() && (output.dataType() != result.dataType() || output.shape() != result.shape())) {
    output = retained(result);
    return;
  }
  prepareOutput(output, index, result.dataType(), result.shape());
  std::ranges::copy(result.bytes(), output.mutableBytes().begin());
}

/// Most graphs are one partition, which needs no copy.
std::shared_ptr<const Graph> extractPartition(const Partition& partition, const std::shared_ptr<const Graph>& whole,
                                              bool optimizes) {
  const bool sinksWeights = optimizes && !partition.isPlannable;
  const bool isWhole = partition.inputs == whole->inputs() && partition.outputs == whole->outputs();
  if (isWhole && !sinksWeights && std::ranges::count(reachedNodes(*whole, partition.outputs), false) == 0) return whole;
  const auto part = std::make_shared<Graph>(extract(*whole, partition.inputs, partition.outputs));
  if (sinksWeights) sinkWeightsIntoRegions(*part);
  return part;
}

}  // namespace

struct GraphExecutor::CachedPlan {
  bool fits(std::span<const Tensor> inputs) const {
    for (size_t i = 0; i < inputs.size(); ++i) {
      const std::optional<Tensor>& value = facts[i].value;
      if (inputs[i].shape() != sizes[i] || (value && !identical(*value, inputs[i]))) return false;
    }
    return true;
  }

  std::vector<Sizes> sizes;
  std::vector<InputFacts> facts;
  std::unique_ptr<Plan> plan;
};

GraphExecutor::CompiledPartition::CompiledPartition(Partition partition, std::shared_ptr<const Graph> graph,
                                                    size_t cacheSize)
    : Partition(std::move(partition)), graph(std::move(graph)), plans(cacheSize) {
  const std::vector<bool> decides = decidesShapes(*this->graph);
  for (const ValueId input : this->graph->inputs()) isKey.push_back(decides[input]);
}

GraphExecutor::GraphExecutor(Graph graph, const CompileOptions& options, std::vector<Donation> donations)
    : graph_(std::make_shared<Graph>(std::move(graph))), options_(options), donations_(std::move(donations)) {
  if (options_.threads == 0) options_.threads = defaultThreadCount();
  // A NaN that a gradient has lost would go unnoticed for the rest of a training run.
  options_.strictNan |= std::ranges::any_of(graph_->nodes(), [](const Node& node) { return node.origin.gradient; });
  std::vector<Partition> partitions = {{false, graph_->inputs(), graph_->outputs()}};
  if (options.optimize) partitions = partitionGraph(*graph_);
  for (const Partition& partition : partitions)
    partitions_.emplace_back(partition, extractPartition(partition, graph_, options.optimize), options.planCacheSize);
  std::unordered_set<ValueId> readLater(graph_->outputs().begin(), graph_->outputs().end());
  for (CompiledPartition& partition : partitions_ | std::views::reverse) {
    std::ranges::copy_if(partition.inputs, std::back_inserter(partition.lastReads),
                         [&](ValueId input) { return readLater.insert(input).second; });
  }
}

void GraphExecutor::run(std::span<const Tensor> inputs, std::span<Tensor> outputs, Profile* profile) const {
  const ScopedValue limit(threadLimit(), options_.threads);
  if (isOnePlan()) {
    runPlanned(partitions_[0], inputs, outputs, profile);
    return;
  }
  std::unordered_map<ValueId, Tensor> values;
  for (size_t i = 0; i < inputs.size(); ++i) values[graph_->inputs()[i]] = inputs[i];
  for (const CompiledPartition& partition : partitions_) {
    std::vector<Tensor> operands;
    for (const ValueId input : partition.inputs) operands.push_back(values.at(input));
    std::vector<Tensor> results(partition.outputs.size());
    if (partition.isPlannable) {
      runPlanned(partition, operands, results, profile);
    } else {
      results = runOpByOp(*partition.graph, operands, profile);
    }
    for (size_t i = 0; i < results.size(); ++i) values[partition.outputs[i]] = std::move(results[i]);
    for (const ValueId input : partition.lastReads) values.erase(input);
  }
  for (size_t i = 0; i < outputs.size(); ++i) deliver(values.at(graph_->outputs()[i]), outputs[i], i);
}

std::vector<GraphExecutor::Preview> GraphExecutor::preview(std::span<const Type> inputs) const {
  std::vector<Preview> previews;
  std::unordered_map<ValueId, Type> types;
  for (size_t i = 0; i < inputs.size(); ++i) types[graph_->inputs()[i]] = inputs[i];
  for (const CompiledPartition& partition : partitions_) {
    std::vector<InputFacts> facts;
    for (size_t i = 0; i < partition.inputs.size(); ++i) {
      const auto known = types.find(partition.inputs[i]);
      if (known != types.end() && known->second.isConcrete() && !partition.isKey[i]) facts.push_back({known->second});
    }
    const bool canPlan = partition.isPlannable && facts.size() == partition.inputs.size();
    const auto& plan =
        previews.emplace_back(partition.graph, facts, canPlan ? makePlan(partition, facts) : nullptr).plan;
    const Graph& last = plan ? plan->graph() : *partition.graph;
    for (size_t i = 0; i < partition.outputs.size(); ++i) types[partition.outputs[i]] = last.type(last.outputs()[i]);
  }
  return previews;
}

std::unique_ptr<Plan> GraphExecutor::makePlan(const CompiledPartition& partition,
                                              std::span<const InputFacts> inputs) const {
  return std::make_unique<Plan>(optimize(*partition.graph, inputs, kernelTarget(options_)),
                                ScheduleBuilder(options_, std::bind_front(&GraphExecutor::runRegion, this)),
                                isOnePlan() ? donations_ : std::vector<Donation>{});
}

void GraphExecutor::runPlanned(const CompiledPartition& partition, std::span<const Tensor> inputs,
                               std::span<Tensor> outputs, Profile* profile) const {
  const auto make = [&] {
    auto entry = std::make_shared<CachedPlan>();
    for (size_t i = 0; i < inputs.size(); ++i) {
      entry->sizes.push_back(inputs[i].shape());
      entry->facts.push_back(
          {Type::of(inputs[i]), partition.isKey[i] ? std::optional(inputs[i].clone()) : std::nullopt});
    }
    entry->plan = makePlan(partition, entry->facts);
    return entry;
  };
  const auto cached = partition.plans.get([&](const CachedPlan& entry) { return entry.fits(inputs); }, make);
  cached->plan->run(inputs, outputs, *arenas_.borrow(), profile);
}

std::vector<Tensor> GraphExecutor::runOpByOp(const Graph& graph, std::span<const Tensor> inputs,
                                             Profile* profile) const {
  const EvalContext::RegionRunner regionRunner = std::bind_front(&GraphExecutor::runRegion, this);
  return evaluate(graph, inputs, [&](const Node& node, std::span<const Tensor> operands) {
    const auto start = std::chrono::steady_clock::now();
    std::vector<Tensor> results = evaluateNode(graph, node, operands, regionRunner);
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    if (profile != nullptr) {
      profile->push_back({graph.describe(node), "reference", time.count(), 0, bytesOf(operands) + bytesOf(results)});
    }
    return results;
  });
}

std::vector<Tensor> GraphExecutor::runRegion(const Region& region, std::span<const Tensor> arguments) const {
  std::unique_lock lock(regionMutex_);
  std::unique_ptr<const GraphExecutor>& executor = regions_[region];
  if (!executor) executor = std::make_unique<GraphExecutor>(*region, options_);
  lock.unlock();
  std::vector<Tensor> results(region->outputs().size());
  executor->run(arguments, results);
  return results;
}

}  // namespace dodiff
