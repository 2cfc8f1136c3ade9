#pragma once

#include <unordered_map>

#include "graph/graph.h"

namespace dodiff {

/// Whether the node is a test for NaN or infinity: it compares a value with itself, or with an infinite constant.
bool testsFiniteness(const Graph& graph, const Node& node);

/// Tells which scalar conditions may test for padding. It keeps what it finds, so all questions about one graph
/// together take linear time.
class PaddingTests {
 public:
  explicit PaddingTests(const Graph& graph) : graph_(graph) {}

  bool isFor(const Graph& graph) const { return &graph == &graph_; }
  /// Whether the condition may mark one padded example: it follows from a test for NaN or infinity, or from the
  /// elements of an argument of a mapped function or a loop's body. Others are flags, such as the one that guards an
  /// empty mean.
  bool mayMarkExample(const SDVariable& condition);

 private:
  bool isOrigin(const Node& node) const;

  const Graph& graph_;
  /// For each node that was visited, under its first result's serial, which stays unique if nodes are rolled back.
  std::unordered_map<uint32_t, bool> answers_;
};

}  // namespace dodiff
