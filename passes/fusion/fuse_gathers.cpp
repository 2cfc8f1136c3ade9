#include "passes/fusion/fuse_gathers.h"

#include <algorithm>

#include "graph/match.h"
#include "graph/walk.h"
#include "ops/support/known_ops.h"
#include "ops/tensor/gather.h"
#include "passes/fusion/outline.h"

namespace dodiff {
namespace {

/// The nodes that would join the scatter, and then itself. Empty if there are none.
Group groupOfScatter(const Graph& graph, NodeId scatter, std::span<const size_t> uses) {
  const ValueId updates = graph.node(scatter).inputs[2];
  const Type& type = graph.type(updates);
  const auto isGathered = [&](const Graph&, ValueId id) {
    return isGather(graph.producer(id)) && uses[id] == 1 && graph.type(id) == type;
  };
  const auto isFactorOfRows = [](const Graph& graph, ValueId id) {
    const Shape& shape = graph.type(id).shape.value();
    return shape.empty() || shape.back() == 1;
  };
  const auto producerOf = [&](ValueId id) { return graph.value(id).producer; };
  if (isGathered(graph, updates)) return {producerOf(updates), scatter};
  if (!isScatterAdd(graph.node(scatter)) || !isFloat(type.dtype)) return {};

  // For single elements, any factors will do.
  const auto factors = m::anyOf(isFactorOfRows, [&](const Graph&, ValueId) { return type.shape->size() == 1; });
  ValueId rows = 0;
  if (!matches(graph, updates, m::oneUse(uses, m::commutative(kMul, m::allOf(isGathered, &rows), factors)))) return {};
  return {producerOf(rows), producerOf(updates), scatter};
}

}  // namespace

void fuseGathers(Graph& graph) {
  if (std::ranges::none_of(graph.nodes(), isScatter)) return;
  const std::vector<size_t> uses = useCounts(graph);
  std::vector<Group> groups;
  for (NodeId id = 0; id < graph.nodes().size(); ++id) {
    if (!isScatter(graph.node(id))) continue;
    if (Group group = groupOfScatter(graph, id, uses); !group.empty()) groups.push_back(std::move(group));
  }
  outline(graph, groups, kFusedScatter);
}

}  // namespace dodiff
