#pragma once

#include <optional>
#include <vector>

#include "graph/walk.h"

namespace dodiff {

/// Decides in which round of loops each node runs.
///
/// An edge is *tight* if both ends can run in one loop. A node's *depth* is at least that of its operands, and greater
/// where the edge is not tight. So any path between two nodes of one depth is tight throughout, and grouping them makes
/// no cycle.
class LoopDepths {
 public:
  LoopDepths(const Graph& graph, const NodeTest& canFuse);

  size_t depth(NodeId id) const { return depths_[id]; }
  /// The sizes that a node loops over. Absent if it cannot be fused.
  const std::optional<Sizes>& domain(NodeId id) const { return domains_[id]; }
  const std::vector<NodeId>& readers(ValueId value) const { return readers_[value]; }
  bool canShareLoop(NodeId a, NodeId b) const;
  bool isTight(NodeId from, NodeId to) const {
    return graph_.node(from).op->traits.elementwise && canShareLoop(from, to);
  }

 private:
  void placeEarly();
  void sinkToReaders();

  const Graph& graph_;
  std::vector<std::vector<NodeId>> readers_;
  std::vector<bool> varies_;
  std::vector<std::optional<Sizes>> domains_;
  std::vector<size_t> depths_;
};

}  // namespace dodiff
