#pragma once

#include "graph/model/model.h"
#include "runtime/training/procedure.h"

namespace dodiff {

/// The exponential moving average of a model's variables over its steps. It is a weighted mean, whose weights add up to
/// 1 from the first step on, so it has no bias toward 0 or toward the initial values.
///
/// A variable's average is a tensor of its `UpdaterState`, in its `updateType`. One that has never changed has none,
/// since it is its own average. One that is frozen later goes on being averaged.
class WeightAverage {
 public:
  /// The steps will change the variables `changing`. The graph and the state have to outlive the average.
  WeightAverage(const Graph& graph, TrainingState& state, ValueIds changing, const CompileOptions& options);

  /// To be called after another object has moved the same average.
  void catchUp();
  /// Before a step changes the variables.
  void prepare();
  /// After it has, and its updater states are stored. A decay of 0 leaves the step out.
  void addStep(double decay);
  /// Does the same work, but changes nothing.
  void profile(Profile* profile);

 private:
  void addMissing();
  void moveBy(double share, Profile* profile);

  const Graph& graph_;
  std::map<ValueId, UpdaterState>& states_;
  ValueIds changing_;
  CompileOptions options_;
  /// What the weights of the steps so far add up to, before they are normalized. All the states hold it.
  StateSlot total_ = scalarSlot(DType::f64);
  StateSlot share_ = scalarSlot(DType::f64);
  /// Whether `averages_` is up to date, and has all the variables that change.
  bool isComplete_ = false;
  std::map<ValueId, StateSlot> averages_;
  std::optional<Procedure> procedure_;
};

// An average outlasts a change of the updater.
UpdaterState withoutAverage(UpdaterState state);
void carryAverage(const UpdaterState& from, UpdaterState& to);

/// Sets each variable to its average, that of the first trainer that has one. Throws, and changes nothing, if none has.
void adoptAverages(const Model& model);

}  // namespace dodiff
