#pragma once

// What post-training quantization can change in a graph.

#include "graph/graph.h"

namespace dodiff {

/// A matmul or a convolution whose second operand is a stored weight, or a gather of rows from one.
struct Candidate {
  size_t weightOperand() const;

  const Node* node;
  /// The variable or constant.
  ValueId weight;
  /// Whether the node reads its transpose.
  bool isTransposed;
};

/// Those on f32, f16 or bf16, in order. Nodes of gradients are left out.
std::vector<Candidate> candidatesIn(const Graph& graph);

/// The values that static quantization rounds: the input of each product, and the result of each convolution behind its
/// bias, batch norm and clamp. So integers flow from layer to layer. An output of the graph stays as it is.
ValueIds activationsOf(const Graph& graph, std::span<const Candidate> candidates);

}  // namespace dodiff
