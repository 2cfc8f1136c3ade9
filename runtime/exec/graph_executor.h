#pragma once

// How a graph is run:
// - `GraphExecutor` cuts it into partitions (partition.h).
// - A `Program` is one partition after the passes, on symbolic sizes. There is another only for sizes that fail its
// guards.
// - A `Plan` is a program that is bound to the sizes of a call, lowered and given memory. A run launches its kernels in
//   order. The latest plans are kept.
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
#include "runtime/exec/program.h"

namespace dodiff {

/// Runs a graph whose sizes may be symbolic. Thread-safe.
class GraphExecutor {
 public:
  GraphExecutor(Graph graph, const CompileOptions& options, const std::vector<Donation>& donations = {});

  const Graph& graph() const { return *graph_; }
  /// With the defaults filled in.
  const CompileOptions& options() const { return options_; }

  /// The inputs fit the placeholders. The outputs are as `prepareOutput` takes them, and none overlaps an input,
  /// donations and appending aside.
  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs, Profile* profile = nullptr,
           const OutputAllocator& allocator = {}) const;

  /// One partition, for dumps and tests.
  struct Preview {
    /// Before the passes.
    std::shared_ptr<const Graph> graph;
    std::vector<Value> call;
    /// Null unless it follows from the types of the graph's inputs. Its graph has no symbols.
    std::unique_ptr<Plan> plan;
  };
  /// What each partition becomes for inputs of these types.
  std::vector<Preview> preview(std::span<const Type> inputs) const;

 private:
  struct CachedPlan;
  class PartitionedRun;
  /// A partition, with its graph and its plans.
  struct CompiledPartition : Partition {
    CompiledPartition(Partition partition, std::shared_ptr<const Graph> graph, size_t cacheSize);

    std::shared_ptr<const Graph> graph;
    /// For each input, whether its value decides sizes, and so is part of the key of the plan cache.
    std::vector<bool> isKey;
    /// The inputs that are dead after this partition.
    ValueIds lastReads;
    /// For each of its outputs, the output of the whole graph that it writes itself.
    std::vector<std::optional<size_t>> writes;
    /// In terms of its own inputs and outputs.
    std::vector<Donation> donations;
    mutable LruCache<Program> programs;
    mutable LruCache<CachedPlan> plans;
  };

  void assignOutputs(std::span<const Donation> donations);
  /// `heldBytes` are those that earlier partitions have handed on, if there is a memory budget.
  std::shared_ptr<const CachedPlan> planFor(const CompiledPartition& partition, std::span<const Tensor> inputs,
                                            size_t heldBytes) const;
  std::shared_ptr<CachedPlan> makePlan(const CompiledPartition& partition, std::span<const Tensor> inputs,
                                       size_t heldBytes) const;
  std::vector<Tensor> runOpByOp(const Graph& graph, std::span<const Tensor> inputs, Profile* profile) const;
  /// Runs a branch or a loop's body, with an executor of its own.
  std::vector<Tensor> runRegion(const Region& region, std::span<const Tensor> arguments) const;

  std::shared_ptr<const Graph> graph_;
  CompileOptions options_;
  /// The outputs that no partition writes itself.
  std::vector<size_t> delivered_;
  std::deque<CompiledPartition> partitions_;
  /// Whether there is one plannable partition, with the inputs and outputs of the whole graph.
  bool isOnePlan_;
  mutable ObjectPool<Arena> arenas_;
  mutable std::mutex regionMutex_;
  mutable std::map<Region, std::unique_ptr<const GraphExecutor>> regions_;
};

}  // namespace dodiff
