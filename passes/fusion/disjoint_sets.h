#pragma once

#include <numeric>
#include <vector>

#include "graph/graph.h"

namespace dodiff {

/// Sets of nodes that can be merged. Each node begins in one of its own.
class DisjointSets {
 public:
  explicit DisjointSets(size_t count) : parents_(count) { std::iota(parents_.begin(), parents_.end(), 0); }

  /// The node that stands for the set.
  NodeId find(NodeId item) {
    while (parents_[item] != item) item = parents_[item] = parents_[parents_[item]];
    return item;
  }
  /// The node that stood for `b` stands for both.
  void join(NodeId a, NodeId b) { parents_[find(a)] = find(b); }

 private:
  std::vector<NodeId> parents_;
};

}  // namespace dodiff
