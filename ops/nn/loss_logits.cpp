// Finds the logits behind a model's probabilities.

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <ranges>
#include <string_view>

#include <dodiff/activations.h>
#include <dodiff/loss.h>

#include "graph/graph.h"
#include "graph/sharing.h"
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
  constexpr std::array<std::string_view, 4> kOps = {"cast", "clip", "exp", "log"};
  const bool isDropout = node.is(kWhere) && graph.producer(node.inputs[0]).is(kTrainingMode);
  if (!isDropout && !movesElements(node) && std::ranges::count(kOps, node.op->name) == 0) return nullptr;
  const ValueId source = node.inputs[isDropout ? 2 : 0];
  return isFloat(graph.type(source).dtype) ? &graph.producer(source) : nullptr;
}

/// The operand and the axis of a softmax or log-softmax, also of one that is spelled `exp(x) / sum(exp(x))`.
std::optional<loss::Logits> asSoftmax(Graph& graph, const Node& node) {
  if (node.op->name == "softmax" || node.op->name == "log_softmax")
    return loss::Logits{graph.handle(node.inputs[0]), node.attributes.get<int64_t>("axis")};
  if (!node.is(kDiv)) return std::nullopt;
  const auto operand = [&](const Node& of, size_t i) -> const Node& {
    return graph.producer(behindIdentities(graph, of.inputs[i]));
  };
  const Node& powers = operand(node, 0);
  const Node& total = operand(node, 1);
  if (powers.op->name != "exp" || total.op->name != "sum" || total.inputs.size() != 2) return std::nullopt;
  const Node& summed = operand(total, 0);
  const std::optional<Tensor>& axes = graph.value(total.inputs[1]).constant;
  if (summed.op != powers.op || summed.inputs != powers.inputs || !total.attributes.get<bool>("keepDims") || !axes ||
      axes->size() != 1) {
    return std::nullopt;
  }
  return loss::Logits{graph.handle(powers.inputs[0]), axes->item<int64_t>()};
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
  if (!softmax && last->op->name != "sigmoid") return {output};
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
