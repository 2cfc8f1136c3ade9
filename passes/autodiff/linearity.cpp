#include "passes/autodiff/linearity.h"

#include <algorithm>

#include "graph/gradient_flow.h"
#include "graph/match.h"
#include "graph/support/lists.h"
#include "graph/walk.h"
#include "ops/support/known_ops.h"

namespace dodiff {
namespace {

bool holdsZeros(const Graph& graph, ValueId value) {
  while (graph.producer(value).op->view) value = graph.producer(value).inputs[0];
  return matches(graph, value, m::splat(0));
}

/// Whether the node hides something from the transpose: a step, whose slope is 0, or an offset.
bool hasStepOrOffset(const Graph& graph, const Node& node, const ValueSet& dependent) {
  if (!node.regions.empty() || !isFloat(graph.type(node.outputs[0]).dtype)) return true;
  const bool sumsOperands = node.is(kAdd) || node.is(kSub) || node.op->traits.movesData;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (dependent.contains(node.inputs[i])) {
      if (!carriesGradient(node, i)) return true;
    } else if (sumsOperands && node.op->role(i) == Role::data && !holdsZeros(graph, node.inputs[i])) {
      return true;
    }
  }
  return false;
}

}  // namespace

bool isLinear(const Variables& results, const Variables& arguments, const Variables& transposed) {
  const Graph& graph = Graph::of(arguments[0]);
  const ValueIds sources = graph.idsOf(arguments);
  const ValueId earliest = std::ranges::min(sources);
  ValueSet dependent(sources.begin(), sources.end());
  const ValueIds roots = graph.idsOf(joined(results, transposed));
  for (const NodeId id : nodesUpTo(graph, roots, [&](ValueId value) { return value <= earliest; })) {
    const Node& node = graph.node(id);
    bool reads = false;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      reads = reads || (node.op->role(i) != Role::sizesOnly && dependent.contains(node.inputs[i]));
    }
    if (!reads) continue;
    if (hasStepOrOffset(graph, node, dependent)) return false;
    dependent.insert(node.outputs.begin(), node.outputs.end());
  }
  // The transpose of any other function that is not linear depends on where it is taken.
  return std::ranges::none_of(graph.idsOf(transposed), [&](ValueId value) { return dependent.contains(value); });
}

}  // namespace dodiff
