#include "graph/bound.h"

#include <algorithm>

#include "graph/evaluate.h"
#include "graph/infer.h"
#include "graph/structure.h"
#include "graph/support/lists.h"
#include "graph/tensor/convert.h"
#include "graph/tensor/polynomial.h"

namespace dodiff {
namespace {

/// What is known about the operands, with the contents of only those for which `keepsContents` holds.
std::vector<Value> factsOfOperands(const Graph& graph, const Node& node, const auto& keepsContents) {
  std::vector<Value> facts;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Value& operand = graph.value(node.inputs[i]);
    facts.push_back(keepsContents(i) ? operand : Value{.type = operand.type});
    simplifySizes(facts.back(), *Guards::current());
  }
  return facts;
}

std::string keyOf(std::string purpose, const Node& node, const std::vector<Value>& operands) {
  purpose += structureOf(node);
  for (const Value& operand : operands) purpose += ';' + structureOf(operand);
  return purpose;
}

std::vector<Value> allBound(const std::vector<Value>& values, const Binding& binding) {
  return mapped(values, [&](const Value& value) { return bound(value, binding); });
}

std::shared_ptr<const std::vector<Value>> boundOperands(const Graph& graph, const Node& node, const Binding& binding) {
  const auto operands = std::make_shared<std::vector<Value>>();
  operands->reserve(node.inputs.size());
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Value& operand = graph.value(node.inputs[i]);
    operands->push_back(BoundNode::seesContents(graph, node, i) ? bound(operand, binding)
                                                                : Value{.type = binding(operand.type)});
  }
  return operands;
}

}  // namespace

Value bound(const Value& value, const Binding& binding) {
  Value result{.type = binding(value.type), .constant = value.constant};
  if (value.constant || !value.isKnownWhenBound()) return result;
  if (value.slot) {
    result.constant = binding.tensors[*value.slot];
  } else {
    setElements(result, mapped(value.elements, [&](const Dim& element) { return Dim(binding.element(element)); }));
  }
  return result;
}

Graph bound(Graph graph, const Binding& binding) {
  graph.substitute([&](Value& value) {
    // The region of a branch or a loop may still have the names of the model, beside symbols.
    if (!value.type.isBindable() || !value.isKnownWhenBound()) {
      for (Dim& dim : value.type.shape ? std::span(*value.type.shape) : std::span<Dim>()) {
        if (isBindable(dim)) dim = binding(dim);
      }
      value.elements.clear();
      return;
    }
    Value facts = bound(value, binding);
    value.type = std::move(facts.type);
    value.constant = std::move(facts.constant);
    value.slot.reset();
    if (value.constant) value.elements.clear();
  });
  return graph;
}

Node bound(Node node, const Binding& binding) {
  for (Region& region : node.regions) region = std::make_shared<Graph>(bound(*region, binding));
  return node;
}

BoundNode::BoundNode(const Node& node, std::shared_ptr<const std::vector<Value>> operands)
    : InferContext(node, operands->data()), operands_(std::move(operands)) {}

BoundNode::BoundNode(const Graph& graph, const Node& node, const Binding& binding)
    : BoundNode(node, boundOperands(graph, node, binding)) {
  resultSizes_ = mapped(node.outputs, [&](ValueId output) { return binding.sizesOf(graph.type(output)); });
}

bool BoundNode::seesContents(const Graph& graph, const Node& node, size_t input) {
  const Value& operand = graph.value(node.inputs[input]);
  if (!operand.constant) return operand.isKnownWhenBound();
  return operand.constant->size() <= kMaxInferredElements || node.op->role(input) == Role::shape ||
         node.op->traits.controlFlow;
}

bool hasBindableOperands(const Graph& graph, const Node& node) {
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Value& operand = graph.value(node.inputs[i]);
    if (!operand.type.isBindable() || (node.op->role(i) == Role::shape && !operand.isKnownWhenBound())) return false;
  }
  return true;
}

bool hasFreeSizes(const Graph& graph, const Node& node) {
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Value& operand = graph.value(node.inputs[i]);
    const bool variesWithSizes = !operand.constant && (node.op->role(i) == Role::shape || operand.isKnownWhenBound());
    if (variesWithSizes || !operand.type.isConcrete()) return true;
  }
  return std::ranges::any_of(node.outputs, [&](ValueId output) { return !graph.type(output).isConcrete(); });
}

void inferWhenBound(const Graph& graph, const Node& node, std::vector<Value>& results) {
  Guards& guards = *Guards::current();
  const auto operands = factsOfOperands(graph, node, [&](size_t i) { return node.op->role(i) == Role::shape; });
  size_t slot = guards.compute(keyOf("shapes of ", node, operands), [node, operands](const Binding& binding) {
    const std::vector<Value> facts = allBound(operands, binding);
    return mapped(node.op->inferShapes({node, facts.data()}), [](const std::optional<Shape>& shape) {
      const Type type{.shape = shape};
      checkShape(type);
      return toTensor(type.sizes());
    });
  });
  for (Value& result : results) {
    const Shape actual = guards.elementsOf(slot++);
    const Shape expected = result.type.shape.value_or(Shape{});
    // Where the rule has found the size itself, this replaces the new symbol.
    for (size_t axis = 0; expected.size() == actual.size() && axis < actual.size(); ++axis) {
      areEqual(actual[axis], expected[axis]);
    }
    result.type.shape = actual;
  }
}

size_t evaluateWhenBound(const Graph& graph, const Node& node) {
  const auto operands = factsOfOperands(graph, node, [](size_t) { return true; });
  const auto types = mapped(node.outputs, [&](ValueId output) { return graph.type(output); });
  return Guards::current()->compute(keyOf("values of ", node, operands), [=](const Binding& binding) {
    const std::vector<Value> facts = allBound(operands, binding);
    std::vector<Tensor> results =
        mapped(types, [&](const Type& type) { return Tensor::uninitialized(type.dtype, binding.sizesOf(type)); });
    const Node sized = bound(node, binding);
    evaluateInto({sized, facts.data()}, mapped(facts, [](const Value& fact) { return fact.constant.value(); }),
                 results);
    return results;
  });
}

void simplifySizes(Value& value, const Guards& guards) {
  if (value.type.shape) {
    for (Dim& dim : *value.type.shape) dim = guards.simplified(dim);
  }
  if (value.elements.empty()) return;
  setElements(value, mapped(value.elements, [&](const Dim& element) { return guards.simplified(element); }));
}

void setElements(Value& value, std::vector<Dim> elements) {
  if (elements.empty()) return;
  if (const std::optional<Sizes> numbers = toSizes(elements)) {
    value.constant = toTensor(*numbers).reshape(value.type.sizes()).castTo(value.type.dtype);
    elements.clear();
  }
  value.elements = std::move(elements);
}

}  // namespace dodiff
