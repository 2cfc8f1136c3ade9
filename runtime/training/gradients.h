#pragma once

// An embedding table is a variable whose whole gradient comes through gathers of its rows, perhaps behind casts. That
// gradient is kept sparse: the backward pass stops at the gathers' results, and never scatters them into zeros.

#include <span>

#include "graph/gradient_flow.h"

namespace dodiff {

/// The type in which a variable's gradient is summed and applied. f16 and bf16 would round most updates away.
inline DType updateType(DType dtype) { return dtype == DType::f64 ? dtype : DType::f32; }

/// One variable's gradient in its `updateType`, as values of a graph.
struct GradientValues {
  /// Absent for an embedding table.
  std::optional<ValueId> dense;
  /// For each gather of such a table, its i64 indices and then the gradient of its result.
  ValueIds sparse;
};

/// The embedding tables among these variables, as far as the gradient of `loss` is concerned.
ValueSet embeddingTables(const Graph& graph, ValueId loss, std::span<const ValueId> variables);

/// As `pullBack`, but the gradients of `tables`, which are among `variables`, are sparse.
std::vector<GradientValues> gradientsOf(const Variables& results, const Variables& cotangents,
                                        std::span<const ValueId> variables, const ValueSet& tables);

}  // namespace dodiff
