#include "passes/fusion/sink_permutes.h"

#include <algorithm>
#include <unordered_map>

#include <dodiff/shape.h>

#include "graph/build.h"
#include "graph/walk.h"
#include "ops/support/known_ops.h"
#include "passes/rewrite/rewrite.h"

namespace dodiff {
namespace {

/// The y for which `permute(y, axes)` is x, once x has been raised to that rank.
SDVariable unpermuted(const SDVariable& x, const Sizes& axes) {
  Shape sizes = x.getShape();
  if (elementCount(sizes) == 1) return x;
  if (SDVariable inner; matches(x, m::allOf(m::op(kPermute, &inner), m::attribute("axes", axes)))) return inner;
  Sizes inverse(axes.size());
  for (size_t i = 0; i < axes.size(); ++i) inverse[normalizeAxis(axes[i], axes.size())] = static_cast<int64_t>(i);
  sizes.insert(sizes.begin(), axes.size() - sizes.size(), 1);
  return permute(x.rank() == std::ssize(axes) ? x : reshape(x, sizes), inverse);
}

/// For each value at the end of a chain of post-ops, the chain's anchor.
using Anchors = std::unordered_map<ValueId, const Node*>;

/// The results that only a permute reads.
Anchors anchorsBeforePermutes(const Graph& graph) {
  Anchors anchors;
  const std::vector<size_t> uses = useCounts(graph);
  for (const Node& node : graph.nodes()) {
    if (!node.is(kPermute) || uses[node.inputs[0]] > 1) continue;
    const Node& producer = graph.producer(node.inputs[0]);
    if (!producer.isLeaf() && !producer.op->view) anchors[node.inputs[0]] = &producer;
  }
  return anchors;
}

}  // namespace

void sinkPermutes(Graph& graph, const PostOpTest& isPostOp) {
  Anchors anchors = anchorsBeforePermutes(graph);
  if (anchors.empty()) return;

  const Rule sink = [&](const Site& site) -> Variables {
    for (size_t i = 0; site.op().traits.elementwise && i < site.inputCount(); ++i) {
      ValueId source = 0;
      const Node* permutation = nullptr;
      if (!site.operandMatches(i, m::oneUse(site.uses(), m::allOf(m::op(kPermute, &source), &permutation)))) continue;
      const auto anchor = anchors.find(source);
      if (anchor == anchors.end() || typeOf(site.arg(i)) != site.result().type) continue;
      const auto& axes = permutation->attributes.get<Sizes>("axes");
      Variables operands = site.args();
      for (SDVariable& operand : operands) operand = unpermuted(operand, axes);
      const SDVariable moved = site.rebuild(operands)[0];
      const auto [running, kernel] = *anchor;
      if (!isPostOp(graph, *kernel, graph.producer(graph.idOf(moved)), running)) continue;
      anchors[graph.idOf(moved)] = kernel;
      return {permute(moved, axes)};
    }
    return {};
  };
  rewrite(graph, {&sink, 1});
}

}  // namespace dodiff
