#pragma once

#include "graph/model/model.h"
#include "passes/specialize/bind_context.h"
#include "runtime/training/gradients.h"

namespace dodiff {

/// The model as one of its trainers sees it: with that trainer's setup as its own. The two share graph and state.
Model seenBy(size_t trainer, const Model& model);

/// Those that were set, or else the graph's only output. Throws if it is not clear what the loss is.
ValueIds lossesOf(const Graph& graph, const TrainingSetup& setup);

/// The variables that a trainer has chosen and that are not frozen. Beside other trainers, trainer 0 has none until it
/// has a loss.
std::set<ValueId> variablesInTraining(size_t trainer, const Model& model);

/// The part of the model that computes its total loss, as the only output, an f32 or f64 scalar.
/// Throws if it is not clear what the loss is.
Graph lossGraph(const Model& model);

/// The chosen floating-point variables that are neither frozen nor a batch norm's running statistics.
ValueIds trainableVariables(const Model& model);

/// The forward and backward pass for one batch, in training mode, as one graph. All batch norms that are not frozen use
/// the batch's statistics, but only those with a chosen variable move their running ones.
struct Objective {
  /// Embedding tables of at least `leastSparseTable` elements get sparse gradients. Throws if the loss reaches no
  /// variable that can be trained.
  Objective(const Model& model, Mode mode, int64_t leastSparseTable);

  /// Its inputs are those of `lossGraph` and then, if `takesKey`, the random key. Its outputs are the loss and the
  /// new value of each of `statistics`, all in their `updateType`.
  Graph graph;
  bool takesKey = false;
  /// Variables of the model.
  ValueIds trained;
  ValueIds statistics;
  /// For each of `trained`.
  std::vector<GradientValues> gradients;
};

}  // namespace dodiff
