#pragma once

#include <vector>

#include "graph/evaluate.h"
#include "graph/graph.h"

namespace dodiff::test {

/// Some values of a graph as a function of the placeholders that they reach, at one point.
struct Function {
  Graph& graph() const { return Graph::of(outputs.at(0)); }
  /// Runs op by op. The graph's outputs become the function's.
  std::vector<Tensor> evaluate(const NodeRunner& runner = {}) const;
  /// The arguments by name.
  TensorMap feeds() const;

  Variables inputs;
  std::vector<Tensor> arguments;
  Variables outputs;
};

Variables floatsAmong(Variables variables);

/// The nodes that a gradient passes on its way from the outputs back to the inputs.
std::vector<const Node*> differentiatedNodes(const Function& function);

/// True if it has floating-point inputs and outputs, and no op between them lacks a gradient rule.
bool isDifferentiable(const Function& function);

/// For each floating-point output, a seeded gradient to arrive at it. It has the same values in every float type.
std::vector<Tensor> randomIncoming(const Function& function);

/// Adds the gradient for each floating-point input to the graph, and returns these as a function of the inputs and
/// then of `incoming`, the gradients that arrive at the floating-point outputs.
Function gradientOf(const Function& function, const std::vector<Tensor>& incoming);

}  // namespace dodiff::test
