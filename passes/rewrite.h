#pragma once

#include <functional>
#include <optional>
#include <span>

#include "graph/graph.h"

namespace dodiff {

/// A node that is about to be copied into a new graph. Its operands are already there, as rewritten.
class Site : public BuildContext {
 public:
  Site(const Graph& source, const Node& node, Graph& target, const ValueIds& operands, std::span<const size_t> uses)
      : BuildContext(node, target.handles(operands)), source_(&source), target_(&target), uses_(uses) {}

  bool is(const OpDef& op) const { return node().is(op); }
  const OpDef& op() const { return *node().op; }
  const Graph& source() const { return *source_; }
  Graph& target() const { return *target_; }
  /// What the old graph knows about a result.
  const Value& result(size_t index = 0) const { return source_->value(node().outputs[index]); }
  /// Whether nothing else reads that operand, so that it dies if this node goes.
  bool isOnlyUserOf(size_t input) const { return uses_[node().inputs[input]] == 1; }

  /// The same op on other operands.
  Variables rebuild(const Variables& operands) const;
  SDVariable constant(const Tensor& tensor) const { return target_->handle(target_->addConstant(tensor)); }

 private:
  const Graph* source_;
  Graph* target_;
  std::span<const size_t> uses_;
};

/// The node that computes `variable`, with its operands, if that is an `op`.
std::optional<BuildContext> producedBy(const SDVariable& variable, const OpDef& op);

/// Returns what replaces the node's results, or nothing to keep the node.
using Rule = std::function<Variables(const Site&)>;

/// Rebuilds the graph, and tries the rules in turn on each node but the placeholders, which all stay. Nodes that no
/// output needs are left out. Returns whether a rule fired.
bool rewrite(Graph& graph, std::span<const Rule> rules);

/// Repeats that until no rule fires. Each rule has to make the graph simpler in some sense.
void rewriteFully(Graph& graph, std::span<const Rule> rules);

}  // namespace dodiff
