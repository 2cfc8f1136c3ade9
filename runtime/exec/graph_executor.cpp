#include "runtime/exec/graph_executor.h"

#include <algorithm>
#include <chrono>
#include <ranges>
#include <unordered_map>
#include <unordered_set>

#include "graph/copy.h"
#include "graph/evaluate.h"
#include "graph/support/lists.h"
#include "graph/support/machine.h"
#include "graph/tensor/convert.h"
#include "graph/threads/parallel.h"
#include "graph/walk.h"
#include "passes/pipeline.h"
#include "passes/specialize/sink_weights.h"
#include "runtime/exec/memory_account.h"
#include "runtime/lower/lower.h"

namespace dodiff {
namespace {

double bytesOf(std::span<const Tensor> tensors) {
  size_t total = 0;
  for (const Tensor& tensor : tensors) total += tensor.bytes().size();
  return static_cast<double>(total);
}

/// Most graphs need one program or a few. One that reads its axes from an input needs one for each value.
constexpr size_t kCachedPrograms = 64;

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
  CachedPlan(std::span<const Tensor> inputs, const std::vector<bool>& isKey, size_t heldBytes) : heldBytes(heldBytes) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      sizes.push_back(inputs[i].rank());
      sizes.insert(sizes.end(), inputs[i].shape().begin(), inputs[i].shape().end());
      if (isKey[i]) keys.emplace_back(i, inputs[i].clone());
    }
  }

  bool fits(std::span<const Tensor> inputs) const {
    auto next = sizes.begin();
    for (const Tensor& input : inputs) {
      if (*next++ != input.rank()) return false;
      for (const int64_t size : input.shape()) {
        if (*next++ != size) return false;
      }
    }
    return std::ranges::all_of(keys, [&](const auto& key) { return identical(key.second, inputs[key.first]); });
  }

  /// Each input's rank, and then its sizes.
  Sizes sizes;
  /// The inputs whose values decide sizes, with their indices.
  std::vector<std::pair<size_t, Tensor>> keys;
  /// What partitions hand to each other: that which is there when the plan starts, and that which it adds.
  size_t heldBytes;
  size_t handedOnBytes = 0;
  std::unique_ptr<Plan> plan;
};

GraphExecutor::CompiledPartition::CompiledPartition(Partition partition, std::shared_ptr<const Graph> graph,
                                                    size_t cacheSize)
    : Partition(std::move(partition)),
      graph(std::move(graph)),
      writes(outputs.size()),
      programs(kCachedPrograms),
      plans(cacheSize) {
  const std::vector<bool> decides = decidesShapes(*this->graph);
  for (const ValueId input : this->graph->inputs()) isKey.push_back(decides[input]);
}

GraphExecutor::GraphExecutor(Graph graph, const CompileOptions& options, const std::vector<Donation>& donations)
    : graph_(std::make_shared<Graph>(std::move(graph))), options_(options) {
  if (options_.threads == 0) options_.threads = defaultThreadCount();
  // A NaN that a gradient has lost would go unnoticed for the rest of a training run.
  options_.strictNan |= std::ranges::any_of(graph_->nodes(), [](const Node& node) { return node.origin.gradient; });
  // Without plans there is nothing that a budget could count.
  if (!options.optimize) options_.memoryBudget = 0;
  std::vector<Partition> partitions = {{false, graph_->inputs(), graph_->outputs()}};
  if (options.optimize) partitions = partitionGraph(*graph_);
  for (const Partition& partition : partitions)
    partitions_.emplace_back(partition, extractPartition(partition, graph_, options.optimize), options.planCacheSize);
  std::unordered_set<ValueId> readLater(graph_->outputs().begin(), graph_->outputs().end());
  for (CompiledPartition& partition : partitions_ | std::views::reverse) {
    std::ranges::copy_if(partition.inputs, std::back_inserter(partition.lastReads),
                         [&](ValueId input) { return readLater.insert(input).second; });
  }
  const Partition& first = partitions.front();
  isOnePlan_ = first.isPlannable && first.inputs == graph_->inputs() && first.outputs == graph_->outputs() &&
               partitions.size() == 1;
  if (isOnePlan_) {
    partitions_[0].donations = donations;
  } else {
    assignOutputs(donations);
  }
}

/// A plan writes the caller's outputs itself. But only the last may write over inputs, since the others are followed by
/// work that may read those, or fail.
void GraphExecutor::assignOutputs(std::span<const Donation> donations) {
  std::unordered_map<ValueId, std::pair<CompiledPartition*, size_t>> sources;
  for (CompiledPartition& partition : partitions_) {
    for (size_t i = 0; partition.isPlannable && i < partition.outputs.size(); ++i)
      sources[partition.outputs[i]] = {&partition, i};
  }
  std::unordered_map<size_t, ValueId> overwritten;
  for (const auto& [output, input] : donations) overwritten[output] = graph_->inputs()[input];
  CompiledPartition& last = partitions_.back();
  for (size_t output = 0; output < graph_->outputs().size(); ++output) {
    const auto source = sources.extract(graph_->outputs()[output]);
    const auto donor = overwritten.find(output);
    if (!source || (donor != overwritten.end() && source.mapped().first != &last)) {
      delivered_.push_back(output);
      continue;
    }
    const auto [partition, index] = source.mapped();
    partition->writes[index] = output;
    if (donor == overwritten.end()) continue;
    const auto input = std::ranges::lower_bound(last.inputs, donor->second);
    if (input != last.inputs.end() && *input == donor->second)
      last.donations.emplace_back(index, input - last.inputs.begin());
  }
}

/// One run of a graph that has several partitions.
class GraphExecutor::PartitionedRun {
 public:
  PartitionedRun(const GraphExecutor& executor, std::span<Tensor> outputs, Profile* profile,
                 const OutputAllocator& allocator)
      : executor_(executor),
        outputs_(outputs),
        profile_(profile),
        allocator_(allocator),
        account_(executor.options_.memoryBudget) {}

  void run(std::span<const Tensor> inputs) {
    const Graph& graph = *executor_.graph_;
    for (size_t i = 0; i < inputs.size(); ++i) values_[graph.inputs()[i]] = inputs[i];
    for (const CompiledPartition& partition : executor_.partitions_) {
      const std::vector<Tensor> operands = mapped(partition.inputs, [&](ValueId input) { return values_.at(input); });
      keep(partition, partition.isPlannable ? runPlanned(partition, operands)
                                            : executor_.runOpByOp(*partition.graph, operands, profile_));
    }
    account_.check();
    for (const size_t i : executor_.delivered_) deliver(values_.at(graph.outputs()[i]), outputs_[i], i, allocator_);
  }

 private:
  bool hasBudget() const { return executor_.options_.memoryBudget > 0; }

  std::vector<Tensor> runPlanned(const CompiledPartition& partition, std::span<const Tensor> inputs) {
    const auto cached = executor_.planFor(partition, inputs, heldBytes_);
    account_.add(heldBytes_ + cached->handedOnBytes, cached->plan->memory());
    // What the later partitions need follows from the results of the earlier, so a budget is refused at the last.
    if (&partition == &executor_.partitions_.back()) account_.check();

    const OutputAllocator direct = [&](const OutputRequest& request) -> std::optional<Tensor> {
      const std::optional<size_t> index = partition.writes[request.index];
      if (!index) return std::nullopt;
      prepareOutput(outputs_[*index], {*index, request.dtype, request.sizes, request.extends}, allocator_);
      return Tensor::borrowMutableBytes(request.dtype, request.sizes, outputs_[*index].mutableBytes());
    };
    std::vector<Tensor> results(partition.outputs.size());
    // A pooled arena keeps the size of the largest plan, which may not fit beside what another partition holds.
    Arena own;
    cached->plan->run(inputs, results, hasBudget() ? own : *executor_.arenas_.borrow(), profile_, direct);
    return results;
  }

  void keep(const CompiledPartition& partition, std::vector<Tensor> results) {
    for (size_t i = 0; i < results.size(); ++i) {
      if (hasBudget() && !partition.writes[i]) heldBytes_ += counted_[partition.outputs[i]] = results[i].bytes().size();
      values_[partition.outputs[i]] = std::move(results[i]);
    }
    account_.add(heldBytes_);
    for (const ValueId input : partition.lastReads) {
      values_.erase(input);
      if (const auto count = counted_.extract(input)) heldBytes_ -= count.mapped();
    }
  }

  const GraphExecutor& executor_;
  std::span<Tensor> outputs_;
  Profile* profile_;
  const OutputAllocator& allocator_;
  std::unordered_map<ValueId, Tensor> values_;
  MemoryAccount account_;
  /// The bytes of those values that count towards the budget, and their sum.
  std::unordered_map<ValueId, size_t> counted_;
  size_t heldBytes_ = 0;
};

void GraphExecutor::run(std::span<const Tensor> inputs, std::span<Tensor> outputs, Profile* profile,
                        const OutputAllocator& allocator) const {
  const ScopedValue limit(threadLimit(), options_.threads);
  if (!isOnePlan_) return PartitionedRun(*this, outputs, profile, allocator).run(inputs);

  const auto cached = planFor(partitions_[0], inputs, 0);
  if (options_.memoryBudget > 0) {
    MemoryAccount account(options_.memoryBudget);
    account.add(0, cached->plan->memory());
    account.check();
  }
  cached->plan->run(inputs, outputs, *arenas_.borrow(), profile, allocator);
}

std::vector<GraphExecutor::Preview> GraphExecutor::preview(std::span<const Type> inputs) const {
  std::vector<Preview> previews;
  std::unordered_map<ValueId, Type> types;
  for (size_t i = 0; i < inputs.size(); ++i) types[graph_->inputs()[i]] = inputs[i];
  for (const CompiledPartition& partition : partitions_) {
    Preview& preview = previews.emplace_back(partition.graph);
    for (size_t i = 0; i < partition.inputs.size(); ++i) {
      const auto known = types.find(partition.inputs[i]);
      if (known != types.end() && known->second.isConcrete() && !partition.isKey[i])
        preview.call.push_back({known->second});
    }
    if (partition.isPlannable && preview.call.size() == partition.inputs.size()) {
      Graph optimized;
      withSymbolicInputs(*partition.graph, preview.call, [&](std::span<const Value> facts) {
        optimized = boundToCall(optimize(*partition.graph, facts, kernelTarget(options_)));
      });
      preview.plan =
          std::make_unique<Plan>(std::move(optimized), options_, MemoryAccount(options_.memoryBudget).leftBeside(0));
    }
    const Graph& last = preview.plan ? preview.plan->graph() : *partition.graph;
    for (size_t i = 0; i < partition.outputs.size(); ++i) types[partition.outputs[i]] = last.type(last.outputs()[i]);
  }
  return previews;
}

std::shared_ptr<GraphExecutor::CachedPlan> GraphExecutor::makePlan(const CompiledPartition& partition,
                                                                   std::span<const Tensor> inputs,
                                                                   size_t heldBytes) const {
  std::optional<Binding> binding;
  const auto compile = [&] {
    std::vector<Value> call;
    for (const Tensor& input : inputs) {
      const bool isKey = partition.isKey[call.size()];
      call.push_back({.type = Type::of(input), .constant = isKey ? std::optional(input.clone()) : std::nullopt});
    }
    const auto program = std::make_shared<Program>(*partition.graph, call, options_);
    binding = program->bind(inputs);
    return program;
  };
  const auto program =
      partition.programs.get([&](const Program& known) { return (binding = known.bind(inputs)).has_value(); }, compile);
  auto cached = std::make_shared<CachedPlan>(inputs, partition.isKey, heldBytes);
  const Graph& optimized = program->lowering()->graph();
  for (size_t i = 0; !isOnePlan_ && i < partition.writes.size(); ++i) {
    const Type& type = optimized.type(optimized.outputs()[i]);
    if (!partition.writes[i]) cached->handedOnBytes += bytesOf(type.dtype, binding.value().sizesOf(type));
  }
  cached->plan =
      std::make_unique<Plan>(program->lowering(), binding.value(), partition.donations,
                             MemoryAccount(options_.memoryBudget).leftBeside(heldBytes + cached->handedOnBytes));
  return cached;
}

std::shared_ptr<const GraphExecutor::CachedPlan> GraphExecutor::planFor(const CompiledPartition& partition,
                                                                        std::span<const Tensor> inputs,
                                                                        size_t heldBytes) const {
  return partition.plans.get(
      [&](const CachedPlan& entry) { return entry.heldBytes == heldBytes && entry.fits(inputs); },
      [&] { return makePlan(partition, inputs, heldBytes); });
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
