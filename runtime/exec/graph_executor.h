#pragma once

#include <deque>
#include <map>
#include <mutex>
#include <span>

#include <dodiff/executable.h>

#include "passes/simplify/specialize.h"
#include "runtime/exec/lru_cache.h"
#include "runtime/exec/plan.h"
#include "runtime/exec/stages.h"

namespace dodiff {

/// Runs a symbolic graph on inputs of any sizes that it takes, through a plan for each. Threads may run it at once.
class GraphExecutor {
 public:
  GraphExecutor(Graph graph, const CompileOptions& options, std::vector<Donation> donations = {});

  const Graph& graph() const { return *graph_; }
  /// With the defaults filled in.
  const CompileOptions& options() const { return options_; }

  /// The inputs fit the placeholders. The outputs are as `prepareOutput` takes them, and none overlaps an input,
  /// donations aside.
  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs, Profile* profile = nullptr) const;

  struct Preview {
    /// Before the passes.
    std::shared_ptr<const Graph> graph;
    std::vector<InputFacts> facts;
    /// Null unless it follows from the types of the program's inputs.
    std::unique_ptr<Plan> plan;
  };
  /// What each stage becomes for inputs of these types.
  std::vector<Preview> preview(std::span<const Type> inputs) const;

 private:
  struct CachedPlan;
  struct Stage {
    Stage(StageCut cut, std::shared_ptr<const Graph> graph, size_t cacheSize);

    StageCut cut;
    std::shared_ptr<const Graph> graph;
    /// For each input, whether a plan holds only for one value of it.
    std::vector<bool> isKey;
    /// Its inputs that no later stage reads and that are no outputs.
    ValueIds lastReads;
    mutable LruCache<CachedPlan> plans;
  };

  bool isOnePlan() const { return stages_.size() == 1 && stages_[0].cut.isPlannable; }
  std::unique_ptr<Plan> makePlan(const Stage& stage, std::span<const InputFacts> inputs) const;
  void runPlanned(const Stage& stage, std::span<const Tensor> inputs, std::span<Tensor> outputs,
                  Profile* profile) const;
  std::vector<Tensor> runOpByOp(const Graph& graph, std::span<const Tensor> inputs, Profile* profile) const;
  std::vector<Tensor> runRegion(const Region& region, std::span<const Tensor> arguments) const;

  std::shared_ptr<const Graph> graph_;
  CompileOptions options_;
  std::vector<Donation> donations_;
  std::deque<Stage> stages_;
  mutable ObjectPool<Arena> arenas_;
  mutable std::mutex regionMutex_;
  mutable std::map<Region, std::unique_ptr<const GraphExecutor>> regions_;
};

}  // namespace dodiff
