#include "passes/loss_means.h"

#include <array>
#include <set>

#include "graph/walk.h"
#include "ops/family.h"
#include "ops/known_ops.h"
#include "ops/operands.h"
#include "passes/rewrite.h"

namespace dodiff {
namespace {

/// For each value, how often its elements are read, and not just its sizes.
std::vector<size_t> readCounts(const Graph& graph) {
  std::vector<size_t> reads = useCounts(graph);
  for (const Node& node : graph.nodes()) {
    for (size_t i = 0; i < node.inputs.size(); ++i)
      reads[node.inputs[i]] -= node.op->role(i) == Role::sizesOnly ? 1 : 0;
  }
  return reads;
}

std::set<ValueId> lossMeansIn(const Graph& graph) {
  const std::vector<size_t> reads = readCounts(graph);
  std::set<ValueId> means;
  for (const Node& node : graph.nodes()) {
    if (node.op->name != "mean" || reads[node.inputs[0]] > 1) continue;
    const Type& result = graph.type(node.outputs[0]);
    const Node& source = graph.producer(node.inputs[0]);
    const bool isComputed = source.op->traits.elementwise && !source.op->traits.movesData && !source.is(kCast);
    if (isComputed && isFloat(result.dtype) && result.shape == Shape{}) means.insert(node.outputs[0]);
  }
  return means;
}

}  // namespace

void simplifyLossMeans(Graph& graph) {
  const std::set<ValueId> means = lossMeansIn(graph);
  if (means.empty()) return;
  const Rule bySum = [&](const Site& site) {
    if (!means.contains(site.node().outputs[0])) return Variables{};
    const SDVariable terms = widened(site.arg());
    return Variables{castTo(sum(terms) / castTo(size(terms), terms.dataType()), site.arg().dataType())};
  };
  rewrite(graph, std::array{bySum});
}

}  // namespace dodiff
