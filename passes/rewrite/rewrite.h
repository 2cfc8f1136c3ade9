#pragma once

// The driver of peephole rewrites.

#include <functional>
#include <span>

#include "graph/match.h"

namespace dodiff {

/// The node that a rule is tried on. Its operands are already rewritten, and its result types inferred from them anew.
class Site : public BuildContext {
 public:
  Site(Graph& graph, const Node& node, std::span<const size_t> uses)
      : BuildContext(node, graph.handles(node.inputs)), graph_(&graph), uses_(uses) {}

  bool is(const OpDef& op) const { return node().is(op); }
  const OpDef& op() const { return *node().op; }
  /// A rule may add nodes and follow operands, but must not iterate over the graph, which is in the middle of an edit.
  Graph& graph() const { return *graph_; }
  const Value& result(size_t index = 0) const { return graph_->value(node().outputs[index]); }
  /// The use count of each value, for `m::oneUse`.
  std::span<const size_t> uses() const { return uses_; }
  /// Whether the node's first result fits the pattern.
  bool matches(const auto& pattern) const { return dodiff::matches(*graph_, node().outputs[0], pattern); }
  bool operandMatches(size_t input, const auto& pattern) const {
    return dodiff::matches(*graph_, node().inputs[input], pattern);
  }

  /// Adds a copy of the node with other operands.
  Variables rebuild(const Variables& operands) const;
  SDVariable constant(const Tensor& tensor) const { return graph_->handle(graph_->addConstant(tensor)); }

 private:
  Graph* graph_;
  std::span<const size_t> uses_;
};

/// Returns what replaces the node's results, or nothing to keep the node.
using Rule = std::function<Variables(const Site&)>;

/// Constant folding: replaces a node whose results are all empty or known from inference. Inference evaluates only
/// small values. Large constant expressions are left to the plan, which computes them once, with faster kernels.
Variables foldConstants(const Site& site);

/// One pass in topological order: replaces each node by the first rule that fires, and then eliminates dead code (DCE).
/// Placeholders are never replaced or removed. Returns whether a rule fired.
bool rewrite(Graph& graph, std::span<const Rule> rules);

/// Repeats `rewrite` until no rule fires. The rules must not undo each other.
void rewriteToFixpoint(Graph& graph, std::span<const Rule> rules);

}  // namespace dodiff
