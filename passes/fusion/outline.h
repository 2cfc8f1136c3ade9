#pragma once

#include <vector>

#include "graph/graph.h"

namespace dodiff {

/// Elementwise ops of one shape and the reductions that end them, computed in one pass over memory.
extern const OpDef kFusedLoop;
/// A matmul or convolution, and elementwise ops that its kernel applies to its result. Its region is flat: members that
/// were fused before are inlined.
extern const OpDef kFusedEpilogue;
/// A scatter, the gather that makes its updates, and perhaps a product between them.
extern const OpDef kFusedScatter;

/// Nodes in the graph's order.
using Group = std::vector<NodeId>;

/// Moves each group into the region of one new node of `op`. No two groups share a node or need each other in a circle.
/// Constants of one element, sizes and axes are copied into the region; all else that it reads becomes an operand.
void outline(Graph& graph, const std::vector<Group>& groups, const OpDef& op);

struct Outlined {
  ValueIds operands;
  std::shared_ptr<Graph> body;
};

/// What `outline` would give a node of `op` that has these results. The graph stays as it is.
Outlined outlinedCopy(const Graph& graph, const Group& group, const ValueIds& results, const OpDef& op = kFusedLoop);

}  // namespace dodiff
