#pragma once

#include <algorithm>
#include <functional>

#include "graph/graph.h"

namespace dodiff {

/// A question about one node.
using NodeTest = std::function<bool(const Graph&, const Node&)>;

/// Whether the test holds for a node of the graph or of a region at any depth.
inline bool anyNode(const Graph& graph, const NodeTest& test) {
  const auto holdsWithin = [&](const Region& region) { return anyNode(*region, test); };
  return std::ranges::any_of(graph.nodes(), [&](const Node& node) {
    return test(graph, node) || std::ranges::any_of(node.regions, holdsWithin);
  });
}

}  // namespace dodiff
