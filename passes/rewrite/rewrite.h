#pragma once

#include <functional>
#include <span>

#include "graph/match.h"

namespace dodiff {

/// A node that rules are tried on. Its operands are already rewritten, and what is known of its results follows them.
class Site : public BuildContext {
 public:
  Site(Graph& graph, const Node& node, std::span<const size_t> uses)
      : BuildContext(node, graph.handles(node.inputs)), graph_(&graph), uses_(uses) {}

  bool is(const OpDef& op) const { return node().is(op); }
  const OpDef& op() const { return *node().op; }
  /// A rule may add nodes to it and follow operands, but not walk it as a whole.
  Graph& graph() const { return *graph_; }
  const Value& result(size_t index = 0) const { return graph_->value(node().outputs[index]); }
  /// The use count of each value, for `m::oneUse`.
  std::span<const size_t> uses() const { return uses_; }
  /// Whether the node's first result fits the pattern.
  bool matches(const auto& pattern) const { return dodiff::matches(*graph_, node().outputs[0], pattern); }
  bool operandMatches(size_t input, const auto& pattern) const {
    return dodiff::matches(*graph_, node().inputs[input], pattern);
  }

  /// The same op on other operands.
  Variables rebuild(const Variables& operands) const;
  SDVariable constant(const Tensor& tensor) const { return graph_->handle(graph_->addConstant(tensor)); }

 private:
  Graph* graph_;
  std::span<const size_t> uses_;
};

/// Returns what replaces the node's results, or nothing to keep the node.
using Rule = std::function<Variables(const Site&)>;

/// Makes constants of the results if all are known or empty. Inference knows only small values; a large one is left to
/// the plan, which has faster kernels.
Variables foldKnownResults(const Site& site);

/// Tries the rules in turn on each node but the placeholders, which all stay. Nodes that no output needs are dropped.
/// Returns whether a rule fired.
bool rewrite(Graph& graph, std::span<const Rule> rules);

/// Repeats that until no rule fires. Each rule has to make the graph simpler in some sense.
void rewriteFully(Graph& graph, std::span<const Rule> rules);

}  // namespace dodiff
