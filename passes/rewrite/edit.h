#pragma once

#include <vector>

#include "graph/graph.h"

namespace dodiff {

/// Replaces values of a graph in place, so that a pass pays only for what it changes. New nodes are added to the graph
/// as ever. Until `finish`, its nodes are out of order, so nothing may walk it.
class GraphEdit {
 public:
  explicit GraphEdit(Graph& graph);

  /// How many nodes there were at the start.
  NodeId oldNodes() const { return oldNodes_; }

  /// Lets the node read what replaces its operands.
  const Node& update(NodeId id);
  /// `to` takes over the readers of `from`. It also takes a chosen name unless it has one, so that dumps stay readable.
  void replace(ValueId from, ValueId to);
  /// The nodes that were added since the last call will stand before this old one.
  void placeNewNodesBefore(NodeId id) { anchors_.resize(graph_->nodes().size() - oldNodes_, id); }

  /// Drops the nodes that no output needs, but for placeholders. The others keep their order as far as their operands
  /// allow. All ids change.
  void finish();

 private:
  ValueId replacementOf(ValueId value) const;
  NodeId sourceOf(ValueId value) const { return graph_->value(replacementOf(value)).producer; }
  std::vector<bool> neededNodes() const;
  std::vector<NodeId> newOrder() const;

  Graph* graph_;
  NodeId oldNodes_;
  /// For each old value.
  ValueIds replacements_;
  /// For each new node.
  std::vector<NodeId> anchors_;
};

}  // namespace dodiff
