// Finds the logits behind a model's probabilities.

#include <algorithm>
#include <cmath>
#include <optional>
#include <ranges>

#include <dodiff/activations.h>
#include <dodiff/loss.h>

#include "graph/match.h"
#include "graph/model/sharing.h"
#include "ops/support/family.h"
#include "ops/support/known_ops.h"
#include "ops/support/modes.h"
#include "ops/support/require.h"
#include "ops/tensor/gather.h"

namespace dodiff {
namespace {

/// Whether each element of the node's result is one of its first operand.
bool movesElements(const Node& node) { return node.is(kGather) || node.is(kGuard) || node.op->view; }

/// The node that gives this one its probabilities, if it only moves, rounds, clips or drops them, or converts them to
/// or from logarithms.
const Node* stepBack(const Graph& graph, const Node& node) {
  ValueId source = 0;
  const auto converts =
      m::anyOf(m::op(kCast, &source), m::op(kClip, &source), m::op(kExp, &source), m::op(kLog, &source));
  const auto dropout = m::op(kWhere, m::op(kTrainingMode), m::any(), &source);
  if (movesElements(node)) {
    source = node.inputs[0];
  } else if (!matches(graph, node.outputs[0], m::anyOf(converts, dropout))) {
    return nullptr;
  }
  return isFloat(graph.type(source).dtype) ? &graph.producer(source) : nullptr;
}

/// A pattern that looks through `identity` nodes, which importers add to name values.
auto throughIdentities(auto pattern) {
  return [=](const Graph& graph, ValueId value) { return matches(graph, behindIdentities(graph, value), pattern); };
}

/// The operand and the axis of a softmax or log-softmax, also of one that is spelled `exp(x) / sum(exp(x))`.
std::optional<loss::Logits> asSoftmax(Graph& graph, const Node& node) {
  if (node.is(kSoftmax) || node.is(kLogSoftmax))
    return loss::Logits{graph.handle(node.inputs[0]), node.attributes.get<int64_t>("axis")};
  ValueId x = 0;
  const Tensor* axes = nullptr;
  const auto total = m::allOf(m::op(kSum, throughIdentities(m::op(kExp, m::same(&x))), m::anyConstant(&axes)),
                              m::attribute("keepDims", true));
  const auto quotient = m::op(kDiv, throughIdentities(m::op(kExp, &x)), throughIdentities(total));
  if (!matches(graph, node.outputs[0], quotient) || axes->size() != 1) return std::nullopt;
  return loss::Logits{graph.handle(x), axes->item<int64_t>()};
}

/// Where the axis of the classes is after the node. That is the last one, unless the sizes tell otherwise.
int64_t followAxis(const Graph& graph, const Node& node, int64_t axis) {
  const std::optional<Shape>& from = graph.type(node.inputs[0]).shape;
  const std::optional<Shape>& to = graph.type(node.outputs[0]).shape;
  if (!from || !to || from->empty()) return -1;
  const size_t place = normalizeAxis(axis, from->size());
  if (node.is(kPermute)) {
    const auto& order = node.attributes.get<Sizes>("axes");
    return std::ranges::find(order, place, [&](int64_t a) { return normalizeAxis(a, order.size()); }) - order.begin();
  }
  if (from == to) return axis;
  const auto found = std::find(to->rbegin(), to->rend(), (*from)[place]);
  return found == to->rend() ? -1 : to->rend() - found - 1;
}

/// For a softmax's operand and axis: what stands in for each of its results.
using ForSoftmax = SDVariable (*)(const SDVariable&, int64_t);

SDVariable softmaxLogOdds(const SDVariable& x, int64_t axis) {
  const SDVariable logs = nn::logSoftmax(x, axis);
  // At most one class is this likely. For that one, 1 - p would cancel, so the other probabilities are summed.
  const SDVariable isLikely = logs > std::log(0.6);
  const SDVariable others = logSumExp(where(isLikely, -HUGE_VAL, logs), {axis}, KeepDims::yes);
  return logs - where(isLikely, others, log1p(-exp(logs)));
}

loss::Logits beforeActivation(const SDVariable& output, ForSoftmax forSoftmax) {
  Graph& graph = Graph::of(output);
  std::vector<const Node*> views;
  const Node* last = &graph.producer(graph.idOf(output));
  while (const Node* earlier = stepBack(graph, *last)) {
    if (movesElements(*last)) views.push_back(last);
    last = earlier;
  }

  const std::optional<loss::Logits> softmax = asSoftmax(graph, *last);
  if (!softmax && !last->is(kSigmoid)) return {output};
  loss::Logits logits = softmax ? loss::Logits{forSoftmax(softmax->values, softmax->axis), softmax->axis}
                                : loss::Logits{graph.handle(last->inputs[0])};
  for (const Node* view : views | std::views::reverse) {
    Variables operands = graph.handles(view->inputs);
    operands[0] = logits.values;
    logits.values = applyOp(*view->op, operands, view->attributes);
    if (softmax) logits.axis = followAxis(graph, *view, logits.axis);
  }
  return logits;
}

}  // namespace

loss::Logits loss::logitsOf(const SDVariable& output) { return beforeActivation(output, nn::logSoftmax); }

SDVariable loss::logOddsOf(const SDVariable& output) { return beforeActivation(output, softmaxLogOdds).values; }

}  // namespace dodiff
