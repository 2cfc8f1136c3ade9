#include "graph/assumed_sizes.h"

#include <algorithm>
#include <map>

#include "graph/copy.h"

namespace dodiff {
namespace {

/// For each axis of a placeholder, whether its size is only assumed.
std::vector<bool> assumedMask(const Graph& graph, ValueId input) {
  const Node& node = graph.producer(input);
  const size_t rank = graph.type(input).shape.value_or(Shape{}).size();
  return axisMask(hasAssumedSizes(node) ? node.attributes.get<Sizes>(kAssumedAxes) : Sizes{}, rank);
}

Type generalType(const Graph& graph, ValueId input) {
  Type type = graph.type(input);
  for (size_t axis = 0; const bool isAssumed : assumedMask(graph, input)) {
    if (isAssumed) type.shape.value()[axis] = Dim::unknown();
    ++axis;
  }
  return type;
}

}  // namespace

ValueId addPlaceholder(Graph& graph, const Type& type, const Sizes& assumedAxes) {
  if (assumedAxes.empty()) return graph.addPlaceholder(type);
  axisMask(assumedAxes, type.shape.value_or(Shape{}).size());
  Graph draft;
  draft.origin = graph.origin;
  Node node = draft.producer(draft.addPlaceholder(type));
  node.attributes = {{std::string(kAssumedAxes), assumedAxes}};
  return graph.addCopy(draft, node, {}).outputs[0];
}

bool hasAssumedSizes(const Node& node) { return node.is(kPlaceholder) && !node.attributes.empty(); }

bool hasAssumedSizes(const Graph& graph) {
  return std::ranges::any_of(graph.inputs(), [&](ValueId input) { return hasAssumedSizes(graph.producer(input)); });
}

Graph generalGraph(const Graph& graph) {
  Graph general;
  GraphCopier copier(graph, general);
  for (const Node& node : graph.nodes()) {
    if (hasAssumedSizes(node)) {
      copier.bindPlaceholder(node.outputs[0], generalType(graph, node.outputs[0]));
    } else {
      copier.copy(node);
    }
  }
  general.setOutputs(graph.outputs());
  return general;
}

AssumedSizes::AssumedSizes(const Graph& graph, const std::vector<std::string>& feeds) {
  if (!hasAssumedSizes(graph)) return;
  // For each name: its first axis, and whether that is assumed. Any two axes of which neither is have to agree anyway.
  std::map<std::string, std::pair<Axis, bool>> firstUses;
  for (const std::string& name : feeds) {
    const std::optional<ValueId> input = graph.names().find(name);
    const Feed& feed = feeds_.emplace_back(Feed{name, input ? graph.type(*input) : Type{}});
    if (!input) continue;
    for (size_t index = 0; const bool isAssumed : assumedMask(graph, *input)) {
      const Axis axis{feeds_.size() - 1, index};
      const Dim& size = feed.type.shape.value()[index++];
      if (size.isNumber() && isAssumed) assumptions_.push_back({axis, std::nullopt});
      if (!size.name()) continue;
      const auto [first, isNew] = firstUses.try_emplace(size.name().value(), axis, isAssumed);
      if (!isNew && (isAssumed || first->second.second)) assumptions_.push_back({axis, first->second.first});
    }
  }
}

std::optional<std::string> AssumedSizes::findContradiction(std::span<const Tensor> feeds) const {
  return findContradiction([&](size_t feed) { return feeds.size() == feeds_.size() ? &feeds[feed] : nullptr; });
}

std::optional<std::string> AssumedSizes::findContradiction(const TensorMap& feeds) const {
  return findContradiction([&](size_t feed) {
    const auto found = feeds.find(feeds_[feed].name);
    return found == feeds.end() ? nullptr : &found->second;
  });
}

std::optional<std::string> AssumedSizes::findContradiction(absl::FunctionRef<const Tensor*(size_t)> feedAt) const {
  const auto sizeOf = [&](const Axis& axis) -> std::optional<int64_t> {
    const Tensor* given = feedAt(axis.feed);
    if (given == nullptr || given->shape().size() != feeds_[axis.feed].type.shape.value().size()) return std::nullopt;
    return given->shape()[axis.index];
  };
  for (const auto& [axis, namesake] : assumptions_) {
    const Feed& feed = feeds_[axis.feed];
    const std::optional<int64_t> given = sizeOf(axis);
    const std::optional<int64_t> assumed = namesake ? sizeOf(*namesake) : feed.type.shape.value()[axis.index].number();
    if (!given || !assumed || given == assumed) continue;
    const std::string message =
        fmt::format("input {:?} is {}, but its file declares {}", feed.name, Type::of(*feedAt(axis.feed)), feed.type);
    if (!namesake) return message;
    return fmt::format("{}, and axis {} of input {:?} makes that size {}", message, namesake->index,
                       feeds_[namesake->feed].name, *assumed);
  }
  return std::nullopt;
}

std::optional<std::string> findContradiction(const Graph& graph, const TensorMap& feeds) {
  if (!hasAssumedSizes(graph)) return std::nullopt;
  std::vector<std::string> names;
  for (const ValueId input : graph.inputs()) {
    if (feeds.contains(graph.name(input))) names.push_back(graph.name(input));
  }
  return AssumedSizes(graph, names).findContradiction(feeds);
}

}  // namespace dodiff
