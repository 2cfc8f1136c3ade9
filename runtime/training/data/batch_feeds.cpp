#include "runtime/training/data/batch_feeds.h"

#include <algorithm>
#include <deque>

#include <dodiff/evaluation.h>

#include "graph/walk.h"
#include "ops/support/known_ops.h"

namespace dodiff {
namespace {

bool takesElements(const Node& node, size_t input) {
  return node.op->role(input) == Role::data || node.op->role(input) == Role::selector;
}

/// For each node, whether it is a layer of the trained network: it applies a matrix of weights, as a matmul, a
/// convolution or an embedding does, and its results depend on a trained variable. A region may hold the loss too.
std::vector<bool> trainedLayers(const Graph& graph, const std::set<const StoredVariable*>& trained) {
  const std::vector<bool> isFed = dependsOnInputs(graph);
  std::vector<bool> learns;
  std::vector<bool> layers;
  for (const Node& node : graph.nodes()) {
    bool follows = node.is(kVariable) && trained.contains(graph.value(node.outputs[0]).variable.get());
    bool hasWeights = false;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.op->role(i) != Role::data) continue;
      const Value& operand = graph.value(node.inputs[i]);
      follows = follows || learns[operand.producer];
      hasWeights = hasWeights || (!isFed[operand.producer] && operand.type.shape && operand.type.shape->size() > 1);
    }
    learns.push_back(follows);
    layers.push_back(follows && hasWeights && !node.op->traits.elementwise && node.regions.empty());
  }
  return layers;
}

/// The label that a loss of class numbers skips.
std::optional<int64_t> ignoredBy(const Node& node) {
  if (!node.is(kSparseCrossEntropy) && !node.is(kNegativeLogLikelihood)) return std::nullopt;
  const auto& ignored = node.attributes.get<Sizes>("ignored");
  return ignored.empty() ? std::nullopt : std::optional(ignored[0]);
}

/// The values from which a path leads to the loss through no trained layer.
std::map<ValueId, BatchFeeds::Target> targetsOf(const Graph& graph, const std::set<const StoredVariable*>& trained) {
  const std::vector<bool> isLayer = trainedLayers(graph, trained);
  std::map<ValueId, BatchFeeds::Target> targets = {{graph.outputs()[0], {}}};
  for (auto id = static_cast<NodeId>(isLayer.size()); id-- > 0;) {
    const Node& node = graph.node(id);
    const bool keepsElements = node.op->view || node.op->traits.movesData || node.is(kCast);
    for (const ValueId result : node.outputs) {
      if (isLayer[id] || !targets.contains(result)) continue;
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        if (!takesElements(node, i)) continue;
        std::optional<int64_t>& ignored = targets[node.inputs[i]].ignored;
        if (!ignored && node.op->role(i) == Role::selector) ignored = ignoredBy(node);
        if (!ignored && node.op->role(i) == Role::data && keepsElements) ignored = targets[result].ignored;
      }
    }
  }
  return targets;
}

/// The first placeholder whose axis 0 has this free size.
std::optional<ValueId> inputWithRows(const Graph& graph, const Dim& size) {
  const auto found = std::ranges::find_if(graph.inputs(), [&](ValueId input) {
    const std::optional<Shape>& shape = graph.type(input).shape;
    return !size.isNumber() && shape && !shape->empty() && shape->front() == size;
  });
  return found == graph.inputs().end() ? std::nullopt : std::optional(*found);
}

/// The placeholder that has the value's rows, or whose rows the value counts.
std::optional<ValueId> inputBehind(const Graph& graph, ValueId id) {
  const Value& value = graph.value(id);
  if (value.type.shape == Shape{})
    return value.elements.empty() ? std::nullopt : inputWithRows(graph, value.elements[0]);
  if (graph.producer(id).is(kPlaceholder)) return id;
  return value.type.shape ? inputWithRows(graph, value.type.shape->front()) : std::nullopt;
}

/// Searches breadth first from the outputs. Scalars go first, so that `sum(terms) / count` gives what is counted.
std::string countedInput(const Graph& graph) {
  std::vector<bool> isSeen(graph.valueCount());
  std::deque<ValueId> scalars;
  std::deque<ValueId> arrays(graph.outputs().begin(), graph.outputs().end());
  while (!scalars.empty() || !arrays.empty()) {
    std::deque<ValueId>& queue = scalars.empty() ? arrays : scalars;
    const ValueId value = queue.front();
    queue.pop_front();
    if (isSeen[value]) continue;
    isSeen[value] = true;
    if (const std::optional<ValueId> input = inputBehind(graph, value)) return graph.name(*input);
    const Node& node = graph.producer(value);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (takesElements(node, i))
        (graph.type(node.inputs[i]).shape == Shape{} ? scalars : arrays).push_back(node.inputs[i]);
    }
  }
  return "";
}

}  // namespace

BatchFeeds::BatchFeeds(const Graph& loss, const std::set<const StoredVariable*>& trained) : BatchFeeds(loss) {
  const std::map<ValueId, Target> targets = targetsOf(loss, trained);
  for (const ValueId input : loss.inputs()) {
    if (targets.contains(input)) targets_[loss.name(input)] = targets.at(input);
  }
}

BatchFeeds::BatchFeeds(const Graph& predictions, const std::optional<std::string>& labels)
    : Feeds(predictions, {}), arrayNames_(names()), counted_(countedInput(predictions)) {
  if (!labels || typeOf(*labels) != nullptr) return;
  arrayNames_.push_back(*labels);
  targets_[*labels] = {IgnoreIndex().label};
}

const Type* BatchFeeds::typeOf(std::string_view array) const {
  const auto found = std::ranges::find(names(), array);
  return found == names().end() ? nullptr : &types()[found - names().begin()];
}

const BatchFeeds::Target* BatchFeeds::target(std::string_view array) const {
  const auto found = targets_.find(array);
  return found == targets_.end() ? nullptr : &found->second;
}

}  // namespace dodiff
