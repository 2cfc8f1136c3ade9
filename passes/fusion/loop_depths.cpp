#include "passes/fusion/loop_depths.h"

#include <algorithm>
#include <limits>

#include "graph/walk.h"
#include "passes/fusion/loop_domain.h"

namespace dodiff {

LoopDepths::LoopDepths(const Graph& graph, const NodeTest& canFuse)
    : graph_(graph), readers_(consumers(graph)), varies_(dependsOnInputs(graph)), depths_(graph.nodes().size()) {
  for (const Node& node : graph.nodes()) {
    const Traits& traits = node.op->traits;
    const bool fuses = (traits.elementwise || traits.reduction) && canFuse(graph, node);
    const Sizes domain = fuses ? domainOf(graph, node) : Sizes{0};
    domains_.push_back(elementCount(domain) > 0 ? std::optional(domain) : std::nullopt);
  }
  placeEarly();
  sinkToReaders();
}

/// Work on weights alone stays apart, because a plan does it only once.
bool LoopDepths::canShareLoop(NodeId a, NodeId b) const {
  return domains_[a] && domains_[a] == domains_[b] && varies_[a] == varies_[b] &&
         isWide(graph_, graph_.node(a)) == isWide(graph_, graph_.node(b));
}

void LoopDepths::placeEarly() {
  for (NodeId id = 0; id < depths_.size(); ++id) {
    for (const ValueId input : graph_.node(id).inputs) {
      const NodeId from = graph_.value(input).producer;
      depths_[id] = std::max(depths_[id], depths_[from] + (isTight(from, id) ? 0 : 1));
    }
  }
}

/// A value that only a later loop needs is computed there, and so is never stored.
void LoopDepths::sinkToReaders() {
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

}  // namespace dodiff
