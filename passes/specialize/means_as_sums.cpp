#include "passes/specialize/means_as_sums.h"

#include <array>
#include <set>

#include "graph/graph.h"
#include "ops/support/family.h"
#include "ops/support/known_ops.h"
#include "ops/support/operands.h"
#include "passes/rewrite/rewrite.h"

namespace dodiff {
namespace {

using Readers = std::vector<const Node*>;

/// For each value, the forward nodes that read its elements, and not just its sizes.
std::vector<Readers> readersIn(const Graph& graph) {
  std::vector<Readers> readers(graph.valueCount());
  for (const Node& node : graph.nodes()) {
    if (graph.originOf(node).gradient) continue;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.op->role(i) != Role::sizesOnly) readers[node.inputs[i]].push_back(&node);
    }
  }
  return readers;
}

/// Whether the node computes new numbers. A view or a cast passes on numbers that other nodes may read too.
bool isArithmetic(const Node& node) {
  return node.op->traits.elementwise && !node.op->traits.movesData && !node.is(kCast);
}

std::set<ValueId> meansWithoutCancellation(const Graph& graph) {
  const std::vector<Readers> readers = readersIn(graph);
  std::set<ValueId> means;
  for (const Node& node : graph.nodes()) {
    if (!node.is(kMean) || readers[node.inputs[0]] != Readers{&node}) continue;
    const ValueId result = node.outputs[0];
    if (!isFloat(graph.type(result).dtype) || !isArithmetic(graph.producer(node.inputs[0]))) continue;
    const bool isOnlyAdded = readers[result].size() == 1 && readers[result][0]->is(kAdd);
    const bool reducesAll = node.inputs.size() == 1 || graph.type(result).shape == Shape{};
    if (isOnlyAdded || reducesAll) means.insert(result);
  }
  return means;
}

Variables sumAndDivide(const Site& mean) {
  const SDVariable terms = widened(mean.arg());
  const SDVariable total = sum(terms, axesOf(mean), mean.attr<bool>("keepDims") ? KeepDims::yes : KeepDims::no);
  const SDVariable count = castTo(size(terms) / maximum(size(total), 1), terms.dataType());
  return {castTo(total / count, mean.arg().dataType())};
}

}  // namespace

void rewriteMeansAsSums(Graph& graph) {
  const std::set<ValueId> means = meansWithoutCancellation(graph);
  const Rule rule = [&](const Site& site) {
    return means.contains(site.node().outputs[0]) ? sumAndDivide(site) : Variables{};
  };
  if (!means.empty()) rewrite(graph, std::array{rule});
}

}  // namespace dodiff
