#include "passes/fusion/fuse_epilogues.h"

#include <algorithm>

#include "passes/fusion/outline.h"

namespace dodiff {
namespace {

/// With the head. Longer chains do better in a generated loop.
constexpr size_t kMaxChainNodes = 8;

bool isElementwiseLoopOver(const Graph& graph, const Node& node, const Sizes& sizes) {
  const auto fits = [](const Node& inner) { return inner.isLeaf() || inner.op->traits.elementwise; };
  return node.is(kFusedLoop) && std::ranges::all_of(node.regions[0]->nodes(), fits) &&
         graph.type(node.outputs[0]).sizes() == sizes;
}

}  // namespace

void fuseEpilogues(Graph& graph, const PostOpTest& isPostOp) {
  const std::vector<size_t> uses = useCounts(graph);
  const std::vector<std::vector<NodeId>> readers = consumers(graph);
  const std::vector<bool> varies = dependsOnInputs(graph);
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
      const bool fits = next.op->traits.elementwise && graph.type(next.outputs[0]) == graph.type(running) &&
                        varies[nextId] == varies[id];
      if (!fits || taken[nextId] || chain.size() == kMaxChainNodes || !isPostOp(graph, head, next, running)) break;
      taken[nextId] = true;
      chain.push_back(nextId);
      running = next.outputs[0];
    }
    if (chain.size() > 1) groups.push_back(std::move(chain));
  }
  outline(graph, groups, kFusedEpilogue);
}

void fuseEpilogueLoops(Graph& graph, const NodeTest& takesEpilogue) {
  const std::vector<std::vector<NodeId>> readers = consumers(graph);
  const std::vector<bool> varies = dependsOnInputs(graph);
  std::vector<bool> taken(graph.nodes().size());
  std::vector<Group> groups;
  for (auto id = static_cast<NodeId>(taken.size()); id-- > 0;) {
    const Node& head = graph.node(id);
    if (!(head.is(kFusedEpilogue) || takesEpilogue(graph, head)) || readers[head.outputs[0]].empty()) continue;
    // The head moves down to the loop. That closes no cycle, since nothing between the two reads its result.
    const NodeId loop = readers[head.outputs[0]][0];
    if (taken[loop] || varies[loop] != varies[id]) continue;
    if (!isElementwiseLoopOver(graph, graph.node(loop), graph.type(head.outputs[0]).sizes())) continue;
    taken[loop] = true;
    groups.push_back({id, loop});
  }
  outline(graph, groups, kFusedEpilogue);
}

}  // namespace dodiff
