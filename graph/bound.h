#pragma once

// From a graph that is being compiled, whose sizes are expressions over symbols, to the numbers of one binding.

#include <memory>

#include "graph/graph.h"
#include "graph/tensor/guards.h"

namespace dodiff {

/// What is known about the value under the binding.
Value bound(const Value& value, const Binding& binding);
/// A copy under the same ids.
Graph bound(Graph graph, const Binding& binding);
/// A copy whose regions are bound.
Node bound(Node node, const Binding& binding);

/// A node whose operands and results have concrete types. It refers to the node.
class BoundNode : public InferContext {
 public:
  /// Of the operands' contents it has those for which `seesContents` holds.
  BoundNode(const Graph& graph, const Node& node, const Binding& binding = {});

  /// Whether the contents of an operand are known and are small, or say how to compute.
  static bool seesContents(const Graph& graph, const Node& node, size_t input);

  Sizes sizes(size_t input = 0) const { return type(input).sizes(); }
  const Sizes& resultSizes(size_t index = 0) const { return resultSizes_[index]; }
  /// What the context refers to.
  const std::shared_ptr<const std::vector<Value>>& operandFacts() const { return operands_; }

 private:
  BoundNode(const Node& node, std::shared_ptr<const std::vector<Value>> operands);

  std::shared_ptr<const std::vector<Value>> operands_;
  std::vector<Sizes> resultSizes_;
};

/// Whether all operands have bindable types, and the contents of those that the op reads as sizes follow from sizes.
bool hasBindableOperands(const Graph& graph, const Node& node);
/// Whether a size of an operand or a result, or an operand that the op reads as sizes, differs between bindings.
bool hasFreeSizes(const Graph& graph, const Node& node);

// These leave work to the size program. They need a node with bindable operands, and `Guards::current()`.

/// Has the node's shape rule run again for each binding. Sizes of `results` that it left open become new symbols.
void inferWhenBound(const Graph& graph, const Node& node, std::vector<Value>& results);
/// Has a node, whose operands are known when bound, computed for each binding. Returns the slot of its first result.
size_t evaluateWhenBound(const Graph& graph, const Node& node);

/// Applies the guards' replacements of symbols to what is known about a value.
void simplifySizes(Value& value, const Guards& guards);
/// Sets the contents of a small value: as a constant if all are numbers.
void setElements(Value& value, std::vector<Dim> elements);

}  // namespace dodiff
