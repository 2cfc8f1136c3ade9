#include "passes/specialize/simplify_loss.h"

#include <algorithm>
#include <array>
#include <optional>
#include <ranges>

#include "graph/build.h"
#include "graph/tensor/polynomial.h"
#include "ops/support/known_ops.h"
#include "passes/rewrite/rewrite.h"
#include "passes/specialize/hoist_selections.h"

namespace dodiff {
namespace {

/// Which axis of a view's operand is this one of its result, if the view keeps that whole.
std::optional<size_t> axisBefore(const Graph& graph, const Node& view, size_t axis) {
  const InferContext c(graph, view);
  if (!view.op->view || !c.type().shape || c.rank() == 0) return std::nullopt;
  if (view.is(kIdentity)) return axis;
  if (view.is(kPermute)) return normalizeAxis(c.attr<Sizes>("axes")[axis], c.rank());
  if (view.is(kSlice)) {
    const std::optional<Sizes> sliced = c.inputCount() > 4 ? c.ints(4) : std::nullopt;
    return sliced && !axisMask(*sliced, c.rank())[axis] ? std::optional(axis) : std::nullopt;
  }
  const Shape& to = *graph.type(view.outputs[0]).shape;
  const bool keepsRows = axis + 1 == to.size() && to.back() == c.shape().back() && !hasUnknown(to.back());
  return view.is(kReshape) && keepsRows ? std::optional(c.rank() - 1) : std::nullopt;
}

/// negativeLogLikelihood(views(logSoftmax(x))) -> sparseCrossEntropy(views(x)).
Variables joinCrossEntropy(const Site& site, std::span<const size_t> uses) {
  if (!site.is(kNegativeLogLikelihood) || !site.arg().hasRank()) return {};
  Graph& graph = site.graph();
  std::vector<const Node*> views;
  std::optional<size_t> axis = site.arg().rank() - 1;
  ValueId value = site.node().inputs[0];
  for (;; value = views.back()->inputs[0]) {
    if (!axis || value >= uses.size() || uses[value] != 1) return {};
    if (graph.producer(value).is(kLogSoftmax)) break;
    axis = axisBefore(graph, *views.emplace_back(&graph.producer(value)), *axis);
  }
  const Node& logSoftmax = graph.producer(value);
  SDVariable logits = graph.handle(logSoftmax.inputs[0]);
  if (normalizeAxis(logSoftmax.attributes.get<int64_t>("axis"), logits.rank()) != axis) return {};
  for (const Node* view : views | std::views::reverse) {
    Variables operands = graph.handles(view->inputs);
    operands[0] = logits;
    logits = applyOp(*view->op, operands, view->attributes);
  }
  return {applyOp(kSparseCrossEntropy, {logits, site.arg(1)}, site.attributes())};
}

}  // namespace

void simplifyLoss(Graph& graph) {
  if (std::ranges::any_of(graph.nodes(), [](const Node& node) { return node.is(kNegativeLogLikelihood); })) {
    const std::vector<size_t> uses = elementUses(graph);
    rewrite(graph, std::array<Rule, 1>{[&](const Site& site) { return joinCrossEntropy(site, uses); }});
  }
  hoistRowSelections(graph);
}

}  // namespace dodiff
