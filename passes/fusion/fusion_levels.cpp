#include "passes/fusion/fusion_levels.h"

#include <algorithm>
#include <limits>

#include "graph/walk.h"
#include "passes/fusion/loop_domain.h"

namespace dodiff {

FusionLevels::FusionLevels(const Graph& graph, const NodeTest& canFuse)
    : graph_(graph),
      readers_(consumers(graph)),
      dependsOnInputs_(dependsOnInputs(graph)),
      levels_(graph.nodes().size()) {
  for (const Node& node : graph.nodes()) {
    const Traits& traits = node.op->traits;
    const bool fuses = (traits.elementwise || traits.reduction) && canFuse(graph, node);
    const bool hasElements = fuses && std::ranges::count(domainOf(graph, node), Dim(0)) == 0;
    domains_.push_back(hasElements ? &domainOf(graph, node) : nullptr);
    // Logic on masks stays in the loop of the comparisons that make them.
    const auto isWide = [&](ValueId input) -> bool { return has64BitLanes_[graph.value(input).producer]; };
    has64BitLanes_.push_back(
        fuses && (fitsAnyLanes(graph, node) ? std::ranges::any_of(node.inputs, isWide) : has64BitLanes(graph, node)));
  }
  scheduleEarly();
  sinkToConsumers();
}

/// A node that depends only on weights is not fused with one that depends on inputs, since a plan computes it only
/// once.
bool FusionLevels::canShareLoop(NodeId a, NodeId b) const {
  return domains_[a] != nullptr && domains_[b] != nullptr && *domains_[a] == *domains_[b] &&
         dependsOnInputs_[a] == dependsOnInputs_[b] && has64BitLanes_[a] == has64BitLanes_[b];
}

/// As-soon-as-possible scheduling: each node gets its lowest level.
void FusionLevels::scheduleEarly() {
  for (NodeId id = 0; id < levels_.size(); ++id) {
    for (const ValueId input : graph_.node(id).inputs) {
      const NodeId from = graph_.value(input).producer;
      levels_[id] = std::max(levels_[id], levels_[from] + (isFusible(from, id) ? 0 : 1));
    }
  }
}

/// Moves a node up to the level of its first consumers if it can fuse with them, which saves storing its result.
void FusionLevels::sinkToConsumers() {
  for (auto id = static_cast<NodeId>(levels_.size()); id-- > 0;) {
    if (domains_[id] == nullptr) continue;
    constexpr size_t kNever = std::numeric_limits<size_t>::max();
    size_t firstFusible = kNever;
    size_t firstOther = kNever;
    for (const NodeId reader : readers_[graph_.node(id).outputs[0]]) {
      size_t& first = isFusible(id, reader) ? firstFusible : firstOther;
      first = std::min(first, levels_[reader]);
    }
    if (firstFusible < firstOther) levels_[id] = firstFusible;
  }
}

}  // namespace dodiff
