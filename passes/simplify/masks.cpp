#include "passes/simplify/masks.h"

#include <algorithm>
#include <array>

#include <dodiff/logic.h>
#include <dodiff/shape.h>

#include "graph/build.h"
#include "graph/tensor/convert.h"
#include "graph/tensor/guards.h"
#include "ops/math/ops.h"
#include "ops/support/known_ops.h"
#include "ops/tensor/slicing.h"
#include "passes/rewrite/broadcasts.h"
#include "passes/rewrite/softmax.h"

namespace dodiff {
namespace {

SDVariable withShape(const SDVariable& x, const Shape& shape) { return x.getShape() == shape ? x : reshape(x, shape); }

/// Booleans of the same rank as the value that broadcast to where it is positive. It is 0 elsewhere. An empty handle if
/// the value is not known to be so.
SDVariable positiveWhere(Graph& graph, ValueId value) {
  const Node& node = graph.producer(value);
  if (node.is(kCast) && graph.type(node.inputs[0]).dtype == DType::boolean) return graph.handle(node.inputs[0]);
  if (std::ranges::count(std::array{&kBroadcast, &kPermute, &kReshape, &kSlice, &kSum}, node.op) == 0) return {};
  const SDVariable mask = positiveWhere(graph, node.inputs[0]);
  if (!mask) return {};
  const Shape& from = graph.type(node.inputs[0]).shape.value();
  const Shape& to = graph.type(value).shape.value();
  Shape narrow = mask.getShape();
  if (node.is(kPermute)) return permute(mask, node.attributes.get<Sizes>("axes"));
  if (node.is(kBroadcast)) {
    narrow.insert(narrow.begin(), to.size() - narrow.size(), 1);
    return withShape(mask, narrow);
  }
  if (node.is(kReshape)) {
    const std::optional<Shape> reshaped = narrowAfterReshape(narrow, from, to);
    return reshaped ? withShape(mask, *reshaped) : SDVariable();
  }
  const size_t axesOperand = node.is(kSlice) ? 4 : 1;
  if (node.inputs.size() <= axesOperand || !graph.value(node.inputs[axesOperand]).constant) return {};
  const std::vector<bool> isChanged =
      axisMask(toVector<int64_t>(*graph.value(node.inputs[axesOperand]).constant), from.size());
  Shape kept;
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (isChanged[axis] && (narrow[axis] != 1 || (node.is(kSum) && isLess(0, from[axis]) != true))) return {};
    if (!isChanged[axis] || from.size() == to.size()) kept.push_back(narrow[axis]);
  }
  return withShape(mask, kept);
}

/// Whether `part` is true only where `whole` is, because it has spread that over slices, as the gradient of a rotary
/// embedding does.
bool isPartOf(Graph& graph, ValueId part, ValueId whole) {
  ValueId a = 0;
  ValueId b = 0;
  if (matches(graph, part, m::op(kOr, &a, &b))) return isPartOf(graph, a, whole) && isPartOf(graph, b, whole);
  const Node* slice = nullptr;
  const auto spread =
      m::op(kAddToSlice, m::op(kBroadcast, m::splat(0)), m::op(kBroadcast, m::op(kCast, m::same(&whole))));
  if (!matches(graph, part, m::op(kGt, m::allOf(spread, &slice), m::scalar(0)))) return false;
  const InferContext c(graph, *slice);
  const std::optional<Sizes> axes = c.inputCount() > 5 ? c.ints(5) : std::nullopt;
  const Shape& mask = *graph.type(whole).shape;
  return axes && mask.size() == c.rank() &&
         std::ranges::all_of(*axes, [&](int64_t axis) { return mask[normalizeAxis(axis, mask.size())] == 1; });
}

bool castsToFloat(const Graph& graph, ValueId value) {
  return graph.producer(value).is(kCast) && isFloat(graph.type(value).dtype);
}

/// A model in f16 rounds its weights, which keeps their NaN.
ValueId beforeRounding(const Graph& graph, ValueId value) {
  while (castsToFloat(graph, value)) value = graph.producer(value).inputs[0];
  return value;
}

/// Whether two values of one type are the same, or casts of the same that have not been merged yet.
bool isSameRounding(const Graph& graph, ValueId a, ValueId b) {
  return a == b || (castsToFloat(graph, a) && castsToFloat(graph, b) &&
                    graph.producer(a).inputs[0] == graph.producer(b).inputs[0]);
}

}  // namespace

Variables narrowMask(const Site& site) {
  ValueId x = 0;
  if (!site.matches(m::op(kGt, &x, m::scalar(0)))) return {};
  const SDVariable mask = positiveWhere(site.graph(), x);
  if (!mask) return {};
  const Shape& shape = site.result().type.shape.value();
  return {mask.getShape() == shape ? mask : broadcastTo(mask, shape)};
}

Variables absorbMask(const Site& site) {
  if (!site.is(kOr)) return {};
  const NodeValues& masks = site.node().inputs;
  for (const size_t whole : {0, 1}) {
    if (masks[0] == masks[1] || isPartOf(site.graph(), masks[1 - whole], masks[whole]))
      return {broadcastTo(site.arg(whole), site.result().type.shape.value())};
  }
  return {};
}

Variables testSoftmaxByRows(const Site& site) {
  if (!site.is(kNeq) || site.uses()[site.node().outputs[0]] == 1) return {};
  const ValueId weights = beforeRounding(site.graph(), site.node().inputs[0]);
  if (!isSameRounding(site.graph(), site.node().inputs[0], site.node().inputs[1])) return {};
  const std::optional<SoftmaxParts> softmax = asRowSoftmax(site.graph(), weights);
  if (!softmax) return {};
  const SDVariable total = site.graph().handle(softmax->total);
  return {broadcastTo(site.rebuild({total, total})[0], site.result().type.shape.value())};
}

}  // namespace dodiff
