#include "passes/fusion/fuse_loops.h"

#include <algorithm>
#include <map>

#include "passes/fusion/duplicate_producers.h"
#include "passes/fusion/fusion_levels.h"
#include "passes/fusion/nest_loops.h"
#include "passes/fusion/outline.h"
#include "passes/fusion/union_find.h"

namespace dodiff {
namespace {

/// Fuses the producer of a value with its consumers of the same level (vertical fusion). Consumers that read the value
/// without broadcasting are also fused with each other (horizontal fusion), so that it is loaded once.
void fuseAround(const Graph& graph, const FusionLevels& levels, ValueId value, UnionFind& sets) {
  const NodeId producer = graph.value(value).producer;
  std::multimap<size_t, NodeId> siblings;
  for (const NodeId reader : levels.readers(value)) {
    if (levels.level(producer) == levels.level(reader)) sets.unite(producer, reader);
    const Shape* domain = levels.domain(reader);
    if (graph.value(value).constant || domain == nullptr || *domain != graph.type(value).shape) continue;
    const auto [first, last] = siblings.equal_range(levels.level(reader));
    const auto sibling =
        std::find_if(first, last, [&](const auto& other) { return levels.canShareLoop(other.second, reader); });
    if (sibling == last) {
      siblings.emplace(levels.level(reader), reader);
    } else {
      sets.unite(sibling->second, reader);
    }
  }
}

std::vector<Group> findFusionGroups(const Graph& graph, const NodeTest& canFuse) {
  const FusionLevels levels(graph, canFuse);
  UnionFind sets(graph.nodes().size());
  for (ValueId value = 0; value < graph.valueCount(); ++value) fuseAround(graph, levels, value, sets);

  std::vector<Group> groups;
  // For each set, the group that takes its next node. A set that is too large fills several groups in turn.
  std::map<NodeId, size_t> open;
  for (NodeId id = 0; id < graph.nodes().size(); ++id) {
    if (levels.domain(id) == nullptr) continue;
    size_t& index = open.try_emplace(sets.find(id), groups.size()).first->second;
    if (index < groups.size() && groups[index].size() == kMaxLoopNodes) index = groups.size();
    if (index == groups.size()) groups.emplace_back();
    groups[index].push_back(id);
  }
  return groups;
}

}  // namespace

void fuseLoops(Graph& graph, const NodeTest& canFuse) {
  duplicateCheapProducers(graph, canFuse);
  outline(graph, findFusionGroups(graph, canFuse), kFusedLoop);
  nestLoops(graph);
}

}  // namespace dodiff
