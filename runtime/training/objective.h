#pragma once

#include "graph/model/model.h"
#include "passes/specialize/bind_context.h"

namespace dodiff {

/// The type in which a variable's gradient is summed and applied. f16 and bf16 would round most updates away.
inline DType updateType(DType dtype) { return dtype == DType::f64 ? dtype : DType::f32; }

/// The part of the model that computes its total loss, as the only output, an f32 or f64 scalar.
/// Throws if it is not clear what the loss is.
Graph lossGraph(const Model& model);

/// The floating-point variables that are neither frozen nor a batch norm's running statistics.
ValueIds trainableVariables(const Model& model);

/// The forward and backward pass for one batch, in training mode, as one graph.
struct Objective {
  /// Throws if the loss reaches no variable that can be trained.
  Objective(const Model& model, Mode mode);

  /// Its inputs are those of `lossGraph` and then, if `takesKey`, the random key. Its outputs are the loss, the
  /// gradient of each of `trained`, and the new value of each of `statistics`, all in their `updateType`.
  Graph graph;
  bool takesKey = false;
  /// Variables of the model.
  ValueIds trained;
  ValueIds statistics;
};

}  // namespace dodiff
