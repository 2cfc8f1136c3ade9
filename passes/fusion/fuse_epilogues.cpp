#include "passes/fusion/fuse_epilogues.h"

#include "graph/walk.h"
#include "passes/fusion/outline.h"

namespace dodiff {

void fuseEpilogues(Graph& graph, const EpilogueTest& canAppend) {
  const std::vector<size_t> uses = useCounts(graph);
  const std::vector<std::vector<NodeId>> readers = consumers(graph);
  std::vector<bool> taken(graph.nodes().size());
  std::vector<Group> groups;
  // From the back, so that where two heads meet, as in a residual sum, the later one takes the node.
  for (auto id = static_cast<NodeId>(taken.size()); id-- > 0;) {
    const Node& head = graph.node(id);
    if (head.isLeaf() || head.outputs.size() > 1) continue;
    Group chain = {id};
    for (ValueId running = head.outputs[0]; uses[running] == 1 && !readers[running].empty();) {
      const NodeId nextId = readers[running][0];
      const Node& next = graph.node(nextId);
      const bool fits = next.op->traits.elementwise && graph.type(next.outputs[0]) == graph.type(running);
      if (!fits || taken[nextId] || chain.size() == kMaxChainNodes || !canAppend(graph, head, next, running)) break;
      taken[nextId] = true;
      chain.push_back(nextId);
      running = next.outputs[0];
    }
    if (chain.size() > 1) groups.push_back(std::move(chain));
  }
  outline(graph, groups, kFusedEpilogue);
}

}  // namespace dodiff
