#include "passes/fusion/fuse_epilogues.h"

#include <algorithm>

#include "passes/fusion/loop_domain.h"
#include "passes/fusion/outline.h"

namespace dodiff {
namespace {

/// Post-ops that a kernel cannot apply join this loop, so it needs lanes of their width.
bool canBeEpilogueLoop(const Graph& graph, const Node& node, const Type& result) {
  if (!node.is(kFusedLoop) || graph.type(node.outputs[0]).shape != result.shape) return false;
  const Graph& body = *node.regions[0];
  const auto isElementwise = [](const Node& inner) { return inner.isLeaf() || inner.op->traits.elementwise; };
  return std::ranges::all_of(body.nodes(), isElementwise) && has64BitLanes(body) == (result.dtype == DType::f64);
}

}  // namespace

void fusePostOps(Graph& graph, const PostOpTest& isPostOp) {
  const std::vector<size_t> uses = useCounts(graph);
  const std::vector<std::vector<NodeId>> readers = consumers(graph);
  const std::vector<bool> varies = dependsOnInputs(graph);
  std::vector<bool> taken(graph.nodes().size());
  std::vector<Group> groups;
  // From the back, so that where two anchors meet, as in a residual sum, the later one takes the node.
  for (auto id = static_cast<NodeId>(taken.size()); id-- > 0;) {
    const Node& anchor = graph.node(id);
    if (anchor.isLeaf() || anchor.outputs.size() > 1) continue;
    Group chain = {id};
    for (ValueId running = anchor.outputs[0]; uses[running] == 1 && !readers[running].empty();) {
      const NodeId nextId = readers[running][0];
      const Node& next = graph.node(nextId);
      const bool fits = next.op->traits.elementwise && graph.type(next.outputs[0]) == graph.type(running) &&
                        varies[nextId] == varies[id];
      if (!fits || taken[nextId] || chain.size() > kMaxPostOps || !isPostOp(graph, anchor, next, running)) break;
      taken[nextId] = true;
      chain.push_back(nextId);
      running = next.outputs[0];
    }
    if (chain.size() > 1) groups.push_back(std::move(chain));
  }
  outline(graph, groups, kFusedEpilogue);
}

void fuseEpilogues(Graph& graph, const NodeTest& takesEpilogue) {
  const std::vector<std::vector<NodeId>> readers = consumers(graph);
  const std::vector<bool> varies = dependsOnInputs(graph);
  std::vector<bool> taken(graph.nodes().size());
  std::vector<Group> groups;
  for (auto id = static_cast<NodeId>(taken.size()); id-- > 0;) {
    const Node& anchor = graph.node(id);
    if (!(anchor.is(kFusedEpilogue) || takesEpilogue(graph, anchor)) || readers[anchor.outputs[0]].empty()) continue;
    // The anchor moves down to the loop. That closes no cycle, since nothing between the two reads its result.
    const NodeId loop = readers[anchor.outputs[0]][0];
    if (taken[loop] || varies[loop] != varies[id]) continue;
    if (!canBeEpilogueLoop(graph, graph.node(loop), graph.type(anchor.outputs[0]))) continue;
    taken[loop] = true;
    groups.push_back({id, loop});
  }
  outline(graph, groups, kFusedEpilogue);
}

}  // namespace dodiff
