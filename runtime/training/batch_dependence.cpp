#include "runtime/training/batch_dependence.h"

#include <algorithm>

#include "graph/tensor/convert.h"
#include "graph/tensor/polynomial.h"
#include "graph/walk.h"
#include "ops/support/known_ops.h"

// A wrong guess of the examples' axis would mix examples that have nothing to do with each other. So where the sizes
// fit several axes, as they can in a model of a fixed batch size, the axis stays unknown.

namespace dodiff {
namespace {

using Kind = Dependence::Kind;

bool isMultiple(const Dim& size, const Dim& of) { return of != 0 && size / of * of == size; }

bool readsElements(const Node& node, size_t input) {
  return node.op->role(input) == Role::data || node.op->role(input) == Role::selector;
}

/// For each axis of a reduction's operand, whether it is reduced. Absent if that is not known yet.
std::optional<std::vector<bool>> reducedAxes(const Graph& graph, const Node& node) {
  const std::optional<Shape>& shape = graph.type(node.inputs[0]).shape;
  if (!shape) return std::nullopt;
  if (node.inputs.size() == 1) return std::vector(shape->size(), true);
  const std::optional<Tensor>& axes = graph.value(node.inputs[1]).constant;
  return axes ? std::optional(axisMask(toVector<int64_t>(*axes), shape->size())) : std::nullopt;
}

/// Whether the result over a batch follows from sums over its parts. `any` and `all` count.
bool followsFromSums(const Node& node, const Type& result) {
  const bool isSum = node.is(kSum) || node.is(kSumTo) || node.is(kMmul) || node.is(kMean) || node.is(kNorm2);
  return result.isConcrete() && (result.dtype == DType::boolean || isSum);
}

bool isLinear(const Node& node) { return node.is(kSum) || node.is(kMean) || node.is(kCast) || node.op->view; }

}  // namespace

BatchDependence::BatchDependence(const Graph& graph)
    : graph_(graph), dependences_(graph.valueCount()), isWithinExample_(graph.valueCount()) {
  const auto isFree = [](const Dim& size) { return !size.isNumber(); };
  const bool hasFreeBatch = std::ranges::any_of(graph.inputs(), [&](ValueId input) {
    const std::optional<Shape>& shape = graph.type(input).shape;
    return shape && !shape->empty() && isFree(shape->front());
  });
  for (const ValueId input : graph.inputs()) {
    const std::optional<Shape>& shape = graph.type(input).shape;
    if (!shape || !shape->empty()) dependences_[input] = {Kind::perExample, 0};
    if (!shape || shape->empty()) continue;
    // Beside a graph's nodes, its edges may be [2, edges]. That 2 is no batch size.
    if (hasFreeBatch && !isFree(shape->front()) && shape->front() != 1 && std::ranges::any_of(*shape, isFree)) continue;
    if (std::ranges::count(batchSizes_, shape->front()) == 0) batchSizes_.push_back(shape->front());
  }
  followAll();
  if (!isFixedBatchSize(1)) return;
  markSumsWithinExample();
  followAll();
}

void BatchDependence::followAll() {
  for (const Node& node : graph_.nodes()) {
    if (node.isLeaf()) continue;
    for (const ValueId result : node.outputs) dependences_[result] = follow(node, result);
  }
}

/// With a fixed batch size of 1, a sum over all axes may be over the batch, as in a loss, or within the example, as in
/// a pooling or a norm. It is taken for the latter if further per-example values are computed from it. Adding it to
/// another term of the loss does not count as such a use.
void BatchDependence::markSumsWithinExample() {
  ValueIds ofExample;
  for (ValueId value = 0; value < dependences_.size(); ++value) {
    const Node& node = graph_.producer(value);
    const bool addsTerms = node.is(kAdd) || node.is(kSub) || isLinear(node);
    if (of(value).kind == Kind::perExample || (of(value).kind == Kind::perPart && !addsTerms))
      ofExample.push_back(value);
  }
  for (const NodeId id : nodesUpTo(graph_, ofExample, [](ValueId) { return false; })) {
    for (const ValueId value : graph_.node(id).outputs) isWithinExample_[value] = of(value).kind == Kind::wholeBatch;
  }
}

bool BatchDependence::isFixedBatchSize(double size) const {
  return std::ranges::any_of(
      batchSizes_, [&](const Dim& batch) { return batch.isNumber() && static_cast<double>(batch.number()) == size; });
}

bool BatchDependence::growsWithBatch(const Dim& size) const {
  return !size.isNumber() && std::ranges::any_of(batchSizes_, [&](const Dim& batch) {
    return !batch.isNumber() && isMultiple(size, batch);
  });
}

bool BatchDependence::mayHoldExamples(const Dim& size) const {
  return hasUnknown(size) ||
         std::ranges::any_of(batchSizes_, [&](const Dim& batch) { return isMultiple(size, batch); });
}

Dependence BatchDependence::follow(const Node& node, ValueId result) const {
  const Value& value = graph_.value(result);
  const Shape shape = value.type.shape.value_or(Shape{});
  const auto grows = [&](const Dim& size) { return growsWithBatch(size); };
  if (const auto axis = std::ranges::find_if(shape, grows); axis != shape.end())
    return {Kind::perExample, axis - shape.begin()};
  const auto mayGrow = [&](const Dim& size) { return !size.isNumber() && mayHoldExamples(size); };
  const auto isSymbolic = [&](ValueId operand) { return !graph_.value(operand).elements.empty(); };
  const bool holdsSizes = isSymbolic(result) || (value.constant && std::ranges::any_of(node.inputs, isSymbolic));
  if (holdsSizes && std::ranges::none_of(value.elements, mayGrow)) return {};
  if (node.op->role(0) == Role::sizesOnly) return ofSizes(node);

  Kind kind = Kind::none;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Kind operand = of(node.inputs[i]).kind;
    if (readsElements(node, i)) kind = std::max(kind, operand);
    const bool takesBatchSize = node.op->role(i) == Role::shape && operand != Kind::none;
    if (takesBatchSize && std::ranges::any_of(shape, hasUnknown)) kind = Kind::perExample;
  }
  if (kind == Kind::none && node.is(kBroadcast)) return ofBroadcast(value.type);
  if (of(node.inputs[0]).addsUp && isLinear(node))
    return value.type.isConcrete() ? Dependence{Kind::wholeBatch} : of(node.inputs[0]);
  if (kind != Kind::perExample) return {kind};
  if (!combinesExamples(node)) return locateBatchAxis(node, value.type);
  if (isWithinExample_[result]) return {Kind::perPart};
  if (followsFromSums(node, value.type)) return {Kind::wholeBatch};
  return {.kind = Kind::perPart, .addsUp = node.is(kSum) && reducedAxes(graph_, node)};
}

/// For an op that reads only sizes. The number of elements adds up over the parts, and so does the size of the batch
/// axis.
Dependence BatchDependence::ofSizes(const Node& node) const {
  const auto [kind, axis, addsUp] = of(node.inputs[0]);
  if (kind != Kind::perExample) return {};
  const Value& sizes = graph_.value(node.outputs[0]);
  if (sizes.type.shape == Shape{}) return {Kind::wholeBatch};
  if (sizes.constant) return {};
  if (!axis || sizes.elements.empty()) return {Kind::perPart};
  const Dim& examples = graph_.type(node.inputs[0]).shape->at(*axis);
  return {!examples.isNumber() && std::ranges::count(sizes.elements, examples) > 0 ? Kind::wholeBatch : Kind::none};
}

/// With a fixed batch size, shapes are constants that do not show the batch axis. So a broadcast to the shape of a
/// per-example value is taken to be per-example too.
Dependence BatchDependence::ofBroadcast(const Type& result) const {
  for (ValueId other = 0; other < dependences_.size() && result.shape; ++other) {
    if (of(other).kind == Kind::perExample && graph_.type(other).shape == result.shape) return of(other);
  }
  return {};
}

bool BatchDependence::combinesExamples(const Node& node) const {
  const auto [kind, axis, addsUp] = of(node.inputs[0]);
  const Shape first = graph_.type(node.inputs[0]).shape.value_or(Shape{});
  const Shape result = graph_.type(node.outputs[0]).shape.value_or(Shape{});
  const auto mayHold = [&](const Dim& size) { return mayHoldExamples(size); };
  if (node.is(kSumTo)) return graph_.type(node.outputs[0]).shape && std::ranges::none_of(result, mayHold);
  if (node.is(kMmul)) {
    const Dependence& other = of(node.inputs[1]);
    // A dot product of flattened operands is a sum over all axes.
    if (kind == Kind::perExample && other.kind == kind && !axis && !other.axis) return result == Shape{1, 1};
    const size_t otherRank = graph_.type(node.inputs[1]).shape.value_or(Shape{}).size();
    return (kind != Kind::perExample || (axis && *axis + 1 == first.size())) &&
           (other.kind != Kind::perExample || (other.axis && *other.axis + 2 == otherRank));
  }
  if (!node.op->traits.reduction) return false;
  const std::optional<std::vector<bool>> reduced = reducedAxes(graph_, node);
  if (!reduced) return true;
  if (axis) return (*reduced)[*axis];
  for (size_t i = 0; i < first.size(); ++i) {
    if (!(*reduced)[i] && mayHold(first[i])) return false;
  }
  return true;
}

/// Finds the batch axis in the result of a node that reads examples and does not combine them.
Dependence BatchDependence::locateBatchAxis(const Node& node, const Type& result) const {
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (!readsElements(node, i) || !of(node.inputs[i]).axis) continue;
    if (const std::optional<size_t> axis = movedAxis(node, node.inputs[i], result)) return {Kind::perExample, axis};
  }
  // Without a rank, only a node with regions is apt to hide a reduction.
  if (!result.shape) return {node.regions.empty() ? Kind::perExample : Kind::perPart};
  const auto mayHold = [&](const Dim& size) { return mayHoldExamples(size); };
  const auto candidates = std::ranges::count_if(*result.shape, mayHold);
  if (candidates != 1) return {candidates == 0 ? Kind::perPart : Kind::perExample};
  return {Kind::perExample, std::ranges::find_if(*result.shape, mayHold) - result.shape->begin()};
}

/// Where the operand's batch axis is in the result, if the kind of op tells.
std::optional<size_t> BatchDependence::movedAxis(const Node& node, ValueId operand, const Type& result) const {
  const std::optional<Shape>& from = graph_.type(operand).shape;
  if (!from || !result.shape || result.shape->empty()) return std::nullopt;
  const size_t axis = *of(operand).axis;
  const Traits& traits = node.op->traits;
  if (traits.elementwise) return axis + result.shape->size() - from->size();
  if (traits.reduction) {
    const std::vector<bool> reduced = reducedAxes(graph_, node).value();
    const auto dropped = std::count(reduced.begin(), reduced.begin() + static_cast<ptrdiff_t>(axis), true);
    return result.shape->size() == from->size() ? axis : axis - dropped;
  }
  if (node.is(kPermute)) {
    const auto& order = node.attributes.get<Sizes>("axes");
    return std::ranges::find(order, axis, [&](int64_t a) { return normalizeAxis(a, order.size()); }) - order.begin();
  }
  // Layers and losses keep the examples first.
  const bool isLayer = !traits.movesData && node.regions.empty() && operand == node.inputs[0];
  return isLayer && axis == 0 && result.shape->front() == from->front() ? std::optional(axis) : std::nullopt;
}

}  // namespace dodiff
