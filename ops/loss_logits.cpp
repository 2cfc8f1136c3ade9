// Finds the logits behind a model's probabilities.

#include <algorithm>
#include <cmath>
#include <ranges>

#include <dodiff/activations.h>
#include <dodiff/loss.h>

#include "graph/graph.h"
#include "ops/family.h"
#include "ops/gather.h"
#include "ops/known_ops.h"
#include "ops/require.h"

namespace dodiff {
namespace {

/// Whether each element of the node's result is one of its first operand, at most rounded.
bool passesElements(const Graph& graph, const Node& node) {
  if (node.isLeaf() || !isFloat(graph.type(node.inputs[0]).dtype)) return false;
  return node.is(kCast) || node.is(kGather) || node.is(kGuard) || node.op->view;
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
  for (; passesElements(graph, *last); last = &graph.producer(last->inputs[0])) views.push_back(last);

  const bool isSoftmax = last->op->name == "softmax" || last->op->name == "log_softmax";
  if (!isSoftmax && last->op->name != "sigmoid") return {output};
  loss::Logits logits{graph.handle(last->inputs[0])};
  if (isSoftmax) {
    logits.axis = last->attributes.get<int64_t>("axis");
    logits.values = forSoftmax(logits.values, logits.axis);
  }
  for (const Node* view : views | std::views::reverse) {
    if (view->is(kCast)) continue;
    Variables operands = graph.handles(view->inputs);
    operands[0] = logits.values;
    logits.values = applyOp(*view->op, operands, view->attributes);
    if (isSoftmax) logits.axis = followAxis(graph, *view, logits.axis);
  }
  return logits;
}

}  // namespace

loss::Logits loss::logitsOf(const SDVariable& output) { return beforeActivation(output, nn::logSoftmax); }

SDVariable loss::logOddsOf(const SDVariable& output) { return beforeActivation(output, softmaxLogOdds).values; }

}  // namespace dodiff
