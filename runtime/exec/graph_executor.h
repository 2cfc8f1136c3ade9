#pragma once

// How a graph is run:
// - `GraphExecutor` cuts it into partitions (partition.h), and keeps an LRU cache of plans for each, keyed by the
//   inputs' sizes.
// - A `Plan` is one partition after the passes, lowering and buffer assignment. A run launches its kernels in order.
// - `Invariants` holds what a plan computes from the weights alone, such as packed weights.
// - Plans are immutable. Each concurrent run borrows its mutable state, and an `Arena`, from an `ObjectPool`.

#include <deque>
#include <map>
#include <mutex>
#include <span>

#include <dodiff/executable.h>

#include "passes/specialize/specialize.h"
#include "runtime/exec/lru_cache.h"
#include "runtime/exec/partition.h"
#include "runtime/exec/plan.h"

namespace dodiff {

/// Runs a graph whose sizes may be symbolic. The first run with each set of input sizes compiles a plan. Thread-safe.
class GraphExecutor {
 public:
  GraphExecutor(Graph graph, const CompileOptions& options, std::vector<Donation> donations = {});

  const Graph& graph() const { return *graph_; }
  /// With the defaults filled in.
  const CompileOptions& options() const { return options_; }

  /// The inputs fit the placeholders. The outputs are as `prepareOutput` takes them, and none overlaps an input,
  /// donations aside.
  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs, Profile* profile = nullptr) const;

  /// One partition, for dumps and tests.
  struct Preview {
    /// Before the passes.
    std::shared_ptr<const Graph> graph;
    std::vector<InputFacts> facts;
    /// Null unless it follows from the types of the graph's inputs.
    std::unique_ptr<Plan> plan;
  };
  /// What each partition becomes for inputs of these types.
  std::vector<Preview> preview(std::span<const Type> inputs) const;

 private:
  struct CachedPlan;
  /// A partition, with its graph and its plans.
  struct CompiledPartition : Partition {
    CompiledPartition(Partition partition, std::shared_ptr<const Graph> graph, size_t cacheSize);

    std::shared_ptr<const Graph> graph;
    /// For each input, whether its value decides sizes, and so is part of the key of the plan cache.
    std::vector<bool> isKey;
    /// The inputs that are dead after this partition.
    ValueIds lastReads;
    mutable LruCache<CachedPlan> plans;
  };

  bool isOnePlan() const { return partitions_.size() == 1 && partitions_[0].isPlannable; }
  std::unique_ptr<Plan> makePlan(const CompiledPartition& partition, std::span<const InputFacts> inputs) const;
  void runPlanned(const CompiledPartition& partition, std::span<const Tensor> inputs, std::span<Tensor> outputs,
                  Profile* profile) const;
  std::vector<Tensor> runOpByOp(const Graph& graph, std::span<const Tensor> inputs, Profile* profile) const;
  /// Runs a branch or a loop's body, with an executor of its own.
  std::vector<Tensor> runRegion(const Region& region, std::span<const Tensor> arguments) const;

  std::shared_ptr<const Graph> graph_;
  CompileOptions options_;
  std::vector<Donation> donations_;
  std::deque<CompiledPartition> partitions_;
  mutable ObjectPool<Arena> arenas_;
  mutable std::mutex regionMutex_;
  mutable std::map<Region, std::unique_ptr<const GraphExecutor>> regions_;
};

}  // namespace dodiff
