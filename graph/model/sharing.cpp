#include "graph/model/sharing.h"

#include <set>

#include <fmt/format.h>

namespace dodiff {
namespace {

using Readers = std::map<ValueId, std::set<Place>>;

/// For each leaf of a graph that lies at `place`.
Readers readersOfLeaves(const Graph& graph, const Place& place) {
  Readers readers;
  for (const Node& node : graph.nodes()) {
    if (node.origin.gradient || isIdentity(node)) continue;
    const auto add = [&](size_t operand, std::set<Place> places) {
      const ValueId source = behindIdentities(graph, node.inputs[operand]);
      if (graph.producer(source).isLeaf()) readers[source].merge(places);
    };
    const Place own = place.of(graph, node);
    if (!node.op->traits.controlFlow) {
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        if (node.op->role(i) != Role::sizesOnly) add(i, {own});
      }
      continue;
    }
    for (size_t index = 0; const Region& region : node.regions) {
      Readers inner = readersOfLeaves(*region, own.region(index++));
      for (size_t i = 1; const ValueId parameter : region->inputs()) add(i++, inner[parameter]);
    }
  }
  return readers;
}

}  // namespace

bool isIdentity(const Node& node) { return node.op->view && node.op->traits.elementwise; }

ValueId behindIdentities(const Graph& graph, ValueId value) {
  while (isIdentity(graph.producer(value))) value = graph.producer(value).inputs[0];
  return value;
}

Place Place::of(const Graph& graph, const Node& node) const {
  Place place;
  place.node_ = graph.originOf(node).source;
  const bool isPartOfOuterNode = !node.origin.source.empty() && place.node_ == node_;
  place.path_ = isPartOfOuterNode ? path_ : path_ + region_;
  return place;
}

Place Place::region(size_t index) const {
  Place place = *this;
  place.region_ = fmt::format("{}/{}/", node_, index);
  return place;
}

std::map<ValueId, size_t> sharedVariables(const Graph& graph) {
  std::map<ValueId, size_t> shared;
  for (const auto& [leaf, places] : readersOfLeaves(graph, {})) {
    if (graph.value(leaf).variable && places.size() > 1) shared[leaf] = places.size();
  }
  return shared;
}

std::map<ValueId, ValueId> separatedAliases(const Graph& graph) {
  std::map<ValueId, ValueId> aliases;
  for (const Node& node : graph.nodes()) {
    const std::optional<ValueId> source = node.isLeaf() ? graph.names().find(node.origin.source) : std::nullopt;
    const ValueId leaf = node.outputs[0];
    if (source && *source < leaf && graph.producer(*source).isLeaf() && graph.type(*source) == graph.type(leaf)) {
      aliases[leaf] = *source;
    }
  }
  return aliases;
}

}  // namespace dodiff
