#pragma once

// The public classes are thin. `SameDiff` holds a `Model`, an LRU cache of the executables that its calls have needed,
// and a `TrainingStep` for each trainer; its functions are in the samediff*.cpp files, by topic. An `Executable` checks
// the feeds and hands them to a `GraphExecutor`.

#include <deque>

#include <dodiff/samediff.h>

#include "graph/model/model.h"
#include "runtime/api/call_keys.h"
#include "runtime/exec/lru_cache.h"
#include "runtime/training/checkpoint.h"
#include "runtime/training/training_step.h"

namespace dodiff {

/// For `Graph::setLeaves`: a variable for each of these values that is none yet. Throws unless it is a constant.
std::map<ValueId, Value> asVariables(Graph& graph, const ValueIds& values);

struct SameDiff::Impl {
  /// What a call asks for: some values or, given a loss, its gradients with respect to them.
  struct Request {
    bool operator==(const Request&) const = default;

    ValueIds values;
    ValueIds fed;
    std::optional<ValueId> loss;
  };
  struct CachedCall {
    Request request;
    std::vector<std::string> names;
    Executable executable;
  };
  struct CachedProblem;
  static constexpr size_t kCachedCalls = 16;

  Graph& graph() const { return *model.graph; }
  /// Throws if a feed names no value.
  ValueIds fedValues(const TensorMap& feeds) const;
  Executable compile(const Request& request) const;
  /// Compiles only if no recent call has asked for the same.
  TensorMap run(const Request& request, const TensorMap& feeds);
  /// As `Graph::setLeaves`, for all that is compiled from now on.
  void setLeaves(const std::map<ValueId, Value>& leaves);
  /// Puts what `edited` returns, which a `ModelCopy` has built, in the model's place. If that throws, nothing changes.
  /// It refuses while a listener runs or a body is built, and names the user's `function`.
  void edit(std::string_view function, const std::function<Model()>& edited);
  /// After a change to the graph.
  void forgetCompiled();
  /// After a change that may have removed all variables of a parameter group.
  void forgetEmptyGroups();

  /// Throws if a pattern matches no variable.
  ValueIds variablesMatching(const VariableList& patterns) const;
  // Trainer 0 is the model's own.
  TrainingStep& step(size_t trainer = 0);
  void setConfig(size_t trainer, const TrainingConfig& config);
  History fit(SameDiff& owner, size_t trainer, const DataSet& data, const FitOptions& fitOptions);
  void resetTraining(size_t trainer);
  void restore(const std::filesystem::path& path, const std::optional<Checkpoint::Call>& call);
  /// After a change to the losses, the frozen variables or the set of trainers.
  void reselectSteps();

  Model model;
  CompileOptions options;
  std::shared_ptr<CallKeys> keys = std::make_shared<CallKeys>();
  LruCache<CachedCall> compiled{kCachedCalls};
  LruCache<CachedProblem> problems{kCachedCalls};
  BaseWeights base;
  /// The file that the model was loaded from, if any.
  std::filesystem::path source;
  /// By trainer. Each is made when it is first needed.
  std::deque<TrainingStep> steps;
  /// The trainers that `SameDiff::trainer` has returned.
  std::set<size_t> claimedTrainers;
  /// Whether a call of `fit` is under way.
  bool isFitting = false;
};

}  // namespace dodiff
