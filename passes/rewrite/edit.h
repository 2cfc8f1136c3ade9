#pragma once

#include <vector>

#include "graph/graph.h"

namespace dodiff {

/// Edits a graph in place, so that a pass pays only for what it changes. New nodes are appended with the usual
/// builders, and uses are redirected lazily. Until `finish`, the nodes are not in topological order, so nothing may
/// walk the graph.
class GraphEdit {
 public:
  explicit GraphEdit(Graph& graph);

  /// The number of nodes before the edit. They keep their ids until `finish`.
  NodeId oldNodes() const { return oldNodes_; }

  /// Applies the replacements so far to the operands of the node, and returns it.
  const Node& update(NodeId id);
  /// Replaces all uses of `from` with `to`. If only `from` has a name that the user chose, `to` gets it, for readable
  /// dumps.
  void replace(ValueId from, ValueId to);
  /// Sets the insertion point of the nodes that were added since the last call: before this old node.
  void placeNewNodesBefore(NodeId id) { insertionPoints_.resize(graph_->nodes().size() - oldNodes_, id); }

  /// Removes dead nodes other than placeholders, and sorts the rest topologically, as close to their old order as
  /// possible. All ids change.
  void finish();

 private:
  ValueId replacementOf(ValueId value) const;
  NodeId producerOf(ValueId value) const { return graph_->value(replacementOf(value)).producer; }
  std::vector<bool> liveNodes() const;
  std::vector<NodeId> topologicalOrder() const;

  Graph* graph_;
  NodeId oldNodes_;
  /// For each old value, its replacement or itself.
  ValueIds replacements_;
  /// For each new node, the old node before which it goes.
  std::vector<NodeId> insertionPoints_;
};

}  // namespace dodiff
