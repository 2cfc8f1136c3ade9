#pragma once

#include <numeric>
#include <vector>

#include "graph/graph.h"

namespace dodiff {

/// Disjoint sets of nodes, with path halving. Each node begins in a set of its own.
class UnionFind {
 public:
  explicit UnionFind(size_t count) : parents_(count) { std::iota(parents_.begin(), parents_.end(), 0); }

  /// The representative of the set.
  NodeId find(NodeId item) {
    while (parents_[item] != item) item = parents_[item] = parents_[parents_[item]];
    return item;
  }
  /// The representative of `b` becomes that of the union.
  void unite(NodeId a, NodeId b) { parents_[find(a)] = find(b); }

 private:
  std::vector<NodeId> parents_;
};

}  // namespace dodiff
