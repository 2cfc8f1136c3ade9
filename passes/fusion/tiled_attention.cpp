#include "passes/fusion/tiled_attention.h"

#include <algorithm>
#include <cmath>

#include "graph/match.h"
#include "ops/support/known_ops.h"
#include "passes/fusion/outline.h"

namespace dodiff {
namespace {

bool regroupsHeads(const Graph& graph, const Node& node, const Shape& scores) {
  if (!node.is(kReshape)) return false;
  const Shape& from = *graph.type(node.inputs[0]).shape;
  const Shape& to = *graph.type(node.outputs[0]).shape;
  return from.size() >= 2 && std::equal(to.end() - 2, to.end(), from.end() - 2) &&
         std::equal(to.begin(), to.end() - 2, scores.begin(), scores.end() - 2);
}

}  // namespace

const OpDef& tiledAttention() {
  static const OpDef op = [] {
    OpDef fused = kFusedLoop;
    fused.name = "tiled_attention";
    fused.attributes = {{"skipsKeys", false}};
    return fused;
  }();
  return op;
}

MatrixOperand matrixOperand(const Graph& graph, ValueId value, const Shape& scores) {
  MatrixOperand operand{value};
  for (;;) {
    const Node& node = graph.producer(operand.value);
    ValueId scaled = 0;
    double factor = 0;
    // The kernel applies both factors of a matmul to one operand. Those up to 1 cannot make that overflow.
    if (matches(graph, operand.value, m::commutative(kMul, &scaled, m::anyScalar(&factor))) && std::abs(factor) <= 1) {
      operand.scale *= factor;
      operand.value = scaled;
      continue;
    }
    if (transposesMatrices(node)) {
      operand.isTransposed = !operand.isTransposed;
    } else if (regroupsHeads(graph, node, scores)) {
      operand.isRegrouped = true;
    } else {
      return operand;
    }
    operand.value = node.inputs[0];
  }
}

bool transposesMatrices(const Node& node) {
  if (!node.is(kPermute)) return false;
  Sizes axes = node.attributes.get<Sizes>("axes");
  if (axes.size() < 2) return false;
  for (int64_t& axis : axes) axis = static_cast<int64_t>(normalizeAxis(axis, axes.size()));
  std::iter_swap(axes.rbegin(), axes.rbegin() + 1);
  return std::ranges::is_sorted(axes);
}

}  // namespace dodiff
