#pragma once

#include <optional>
#include <vector>

#include "graph/walk.h"

namespace dodiff {

/// Gives each node a level, such that fusing connected nodes of one level cannot make a cycle.
///
/// An edge is *fusible* if producer and consumer can run in one loop; any other edge prevents fusion. The *level* of a
/// node is at least that of each operand, and greater across an edge that prevents fusion. So every path between two
/// nodes of one level consists of fusible edges, and never leaves their fusion group.
class FusionLevels {
 public:
  FusionLevels(const Graph& graph, const NodeTest& canFuse);

  size_t level(NodeId id) const { return levels_[id]; }
  /// The iteration domain of the node. Null if the node cannot be fused.
  const Shape* domain(NodeId id) const { return domains_[id]; }
  const std::vector<NodeId>& readers(ValueId value) const { return readers_[value]; }
  bool canShareLoop(NodeId a, NodeId b) const;
  /// A reduction is never fused with its consumers, since its result is complete only after the loop.
  bool isFusible(NodeId from, NodeId to) const {
    return graph_.node(from).op->traits.elementwise && canShareLoop(from, to);
  }

 private:
  void scheduleEarly();
  void sinkToConsumers();

  const Graph& graph_;
  std::vector<std::vector<NodeId>> readers_;
  std::vector<bool> dependsOnInputs_;
  std::vector<const Shape*> domains_;
  std::vector<bool> has64BitLanes_;
  std::vector<size_t> levels_;
};

}  // namespace dodiff
