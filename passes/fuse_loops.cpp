#include "passes/fuse_loops.h"

#include <algorithm>
#include <limits>
#include <map>
#include <tuple>

#include "graph/walk.h"
#include "passes/disjoint_sets.h"
#include "passes/loop_domain.h"
#include "passes/nest_loops.h"
#include "passes/outline.h"

// An edge is *tight* if both ends can run in one loop. A node's *depth* counts the other edges on its longest path from
// the leaves. So any path between two nodes of one depth is tight throughout, and grouping them makes no cycle.

namespace dodiff {
namespace {

class LoopFinder {
 public:
  LoopFinder(const Graph& graph, const NodeTest& canFuse)
      : graph_(graph), readers_(consumers(graph)), varies_(dependsOnInputs(graph)), depths_(graph.nodes().size()) {
    for (const Node& node : graph.nodes()) {
      const Traits& traits = node.op->traits;
      const bool fuses = (traits.elementwise || traits.reduction) && canFuse(graph, node);
      const Sizes domain = fuses ? domainOf(graph, node) : Sizes{0};
      domains_.push_back(elementCount(domain) > 0 ? std::optional(domain) : std::nullopt);
      wide_.push_back(fuses && isWide(graph, node));
    }
  }

  std::vector<Group> run() {
    placeEarly();
    sinkToReaders();
    DisjointSets sets(depths_.size());
    for (ValueId value = 0; value < readers_.size(); ++value) joinAround(value, sets);

    std::vector<Group> groups;
    std::map<NodeId, size_t> open;
    for (NodeId id = 0; id < depths_.size(); ++id) {
      if (!domains_[id]) continue;
      size_t& index = open.try_emplace(sets.find(id), groups.size()).first->second;
      if (index < groups.size() && groups[index].size() == kMaxLoopNodes) index = groups.size();
      if (index == groups.size()) groups.emplace_back();
      groups[index].push_back(id);
    }
    return groups;
  }

 private:
  /// Work on weights alone stays apart, because a plan does it only once.
  bool canShareLoop(NodeId a, NodeId b) const {
    return domains_[a] && domains_[a] == domains_[b] && varies_[a] == varies_[b] && wide_[a] == wide_[b];
  }
  bool isTight(NodeId from, NodeId to) const {
    return graph_.node(from).op->traits.elementwise && canShareLoop(from, to);
  }

  void placeEarly() {
    for (NodeId id = 0; id < depths_.size(); ++id) {
      for (const ValueId input : graph_.node(id).inputs) {
        const NodeId from = graph_.value(input).producer;
        depths_[id] = std::max(depths_[id], depths_[from] + (isTight(from, id) ? 0 : 1));
      }
    }
  }

  /// A value that only a later loop needs is computed there, and so is never stored.
  void sinkToReaders() {
    for (auto id = static_cast<NodeId>(depths_.size()); id-- > 0;) {
      if (!domains_[id]) continue;
      constexpr size_t kNever = std::numeric_limits<size_t>::max();
      size_t firstTight = kNever;
      size_t firstOther = kNever;
      for (const NodeId reader : readers_[graph_.node(id).outputs[0]]) {
        size_t& first = isTight(id, reader) ? firstTight : firstOther;
        first = std::min(first, depths_[reader]);
      }
      if (firstTight < firstOther) depths_[id] = firstTight;
    }
  }

  /// Joins a value's producer with its readers, and with each other those that read all of it.
  void joinAround(ValueId value, DisjointSets& sets) const {
    const NodeId producer = graph_.value(value).producer;
    std::map<std::tuple<size_t, bool, bool>, NodeId> siblings;
    for (const NodeId reader : readers_[value]) {
      if (depths_[producer] == depths_[reader]) sets.join(producer, reader);
      if (graph_.value(value).constant || domains_[reader] != graph_.type(value).sizes()) continue;
      sets.join(siblings.try_emplace({depths_[reader], varies_[reader], wide_[reader]}, reader).first->second, reader);
    }
  }

  const Graph& graph_;
  std::vector<std::vector<NodeId>> readers_;
  std::vector<bool> varies_;
  std::vector<bool> wide_;
  /// The sizes that a node loops over. Absent if it cannot be fused.
  std::vector<std::optional<Sizes>> domains_;
  std::vector<size_t> depths_;
};

}  // namespace

void fuseLoops(Graph& graph, const NodeTest& canFuse) {
  outline(graph, LoopFinder(graph, canFuse).run(), kFusedLoop);
  nestLoops(graph);
}

}  // namespace dodiff
