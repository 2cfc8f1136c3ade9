#include "passes/fusion/fuse_loops.h"

#include <algorithm>
#include <map>

#include "passes/fusion/disjoint_sets.h"
#include "passes/fusion/loop_depths.h"
#include "passes/fusion/nest_loops.h"
#include "passes/fusion/outline.h"
#include "passes/fusion/recompute.h"

namespace dodiff {
namespace {

/// Joins a value's producer with its readers, and with each other those that read all of it.
void joinAround(const Graph& graph, const LoopDepths& depths, ValueId value, DisjointSets& sets) {
  const NodeId producer = graph.value(value).producer;
  std::multimap<size_t, NodeId> siblings;
  for (const NodeId reader : depths.readers(value)) {
    if (depths.depth(producer) == depths.depth(reader)) sets.join(producer, reader);
    if (graph.value(value).constant || depths.domain(reader) != graph.type(value).sizes()) continue;
    const auto [first, last] = siblings.equal_range(depths.depth(reader));
    const auto sibling =
        std::find_if(first, last, [&](const auto& other) { return depths.canShareLoop(other.second, reader); });
    if (sibling == last) {
      siblings.emplace(depths.depth(reader), reader);
    } else {
      sets.join(sibling->second, reader);
    }
  }
}

std::vector<Group> findLoops(const Graph& graph, const NodeTest& canFuse) {
  const LoopDepths depths(graph, canFuse);
  DisjointSets sets(graph.nodes().size());
  for (ValueId value = 0; value < graph.valueCount(); ++value) joinAround(graph, depths, value, sets);

  std::vector<Group> groups;
  std::map<NodeId, size_t> open;
  for (NodeId id = 0; id < graph.nodes().size(); ++id) {
    if (!depths.domain(id)) continue;
    size_t& index = open.try_emplace(sets.find(id), groups.size()).first->second;
    if (index < groups.size() && groups[index].size() == kMaxLoopNodes) index = groups.size();
    if (index == groups.size()) groups.emplace_back();
    groups[index].push_back(id);
  }
  return groups;
}

}  // namespace

void fuseLoops(Graph& graph, const NodeTest& canFuse) {
  recomputeCheapValues(graph, canFuse);
  outline(graph, findLoops(graph, canFuse), kFusedLoop);
  nestLoops(graph);
}

}  // namespace dodiff
