#include "passes/fusion/computed_masks.h"

#include <algorithm>
#include <array>

#include <dodiff/shape.h>

#include "graph/build.h"
#include "ops/math/random.h"
#include "ops/support/known_ops.h"
#include "passes/fusion/outline.h"
#include "passes/fusion/tiled_attention.h"
#include "passes/rewrite/broadcasts.h"
#include "passes/rewrite/rewrite.h"
#include "passes/rewrite/softmax.h"

namespace dodiff {
namespace {

bool hasWholeMatrices(const Type& type) {
  const Shape& shape = type.shape.value();
  return shape.size() >= 2 && shape.back() != 1 && shape.rbegin()[1] != 1;
}

bool hasMatricesOf(const Type& type, std::span<const Shape> scores) {
  return hasWholeMatrices(type) && std::ranges::any_of(scores, [&](const Shape& shape) {
           return std::equal(shape.end() - 2, shape.end(), type.shape->end() - 2);
         });
}

/// reshape(f(a, b)) -> f(reshape(a), reshape(b)) for a computed mask, as when its heads are split into groups.
Variables reshapeOperandsOfMask(const Site& site, ComputedMasks& masks) {
  if (!site.is(kReshape) || !masks.contains(site.node().inputs[0])) return {};
  const Shape from = site.arg().getShape();
  const Shape& to = site.result().type.shape.value();
  const Node& node = site.graph().producer(site.node().inputs[0]);
  const auto reshaped = [&](const SDVariable& x) { return narrowAfterReshape(x.getShape(), from, to); };
  Variables operands = site.graph().handles(node.inputs);
  if (!std::ranges::all_of(operands, [&](const SDVariable& x) { return reshaped(x).has_value(); })) return {};
  for (SDVariable& operand : operands) {
    if (operand.rank() > 0) operand = reshape(operand, *reshaped(operand));
  }
  return applyAll(*node.op, operands, node.attributes);
}

}  // namespace

bool ComputedMasks::contains(ValueId value) {
  if (const auto known = known_.find(value); known != known_.end()) return known->second;
  const Node& node = graph_->producer(value);
  const auto fits = [&](ValueId input) { return !hasWholeMatrices(graph_->type(input)) || contains(input); };
  const bool isComputed = hasWholeMatrices(graph_->type(value)) && node.op->traits.elementwise &&
                          (*canFuse_)(*graph_, node) && std::ranges::all_of(node.inputs, fits);
  return known_[value] = isComputed;
}

void exposeComputedMasks(Graph& graph, std::span<const Shape> scores, const NodeTest& canFuse) {
  const Rule expose = [&](const Site& site) {
    if (!(site.is(kReshape) || site.is(kUniform)) || !hasMatricesOf(site.result().type, scores)) return Variables{};
    if (site.is(kUniform)) {
      const bool isOfScores = std::ranges::count(scores, *site.result().type.shape) > 0;
      return isOfScores ? Variables{uniformFromPositions(site.arg(), site.result().type)} : Variables{};
    }
    ComputedMasks masks(graph, canFuse);
    return reshapeOperandsOfMask(site, masks);
  };
  rewriteToFixpoint(graph, std::array<Rule, 2>{foldConstants, expose});
}

void tileMaskReductions(Graph& graph, std::span<const Shape> scores, const NodeTest& canFuse) {
  const Rule tile = [&](const Site& site) {
    const Node& node = site.node();
    if (!reducesRows(graph, node) || !canFuse(graph, node) || !hasMatricesOf(typeOf(site.arg()), scores))
      return Variables{};
    ComputedMasks masks(graph, canFuse);
    if (!masks.contains(node.inputs[0])) return Variables{};
    const ValueIds results = node.outputs;
    const Group nodes =
        nodesUpTo(graph, results, [&](ValueId value) { return value != results[0] && !masks.contains(value); });
    const Outlined copy = outlinedCopy(graph, nodes, results);
    return applyAll(tiledAttention(), graph.handles(copy.operands), {}, {copy.body});
  };
  rewrite(graph, std::array<Rule, 1>{tile});
}

}  // namespace dodiff
