#pragma once

// What post-training quantization can change in a graph.

#include <set>

#include "graph/graph.h"

namespace dodiff {

/// A matmul or a convolution whose second operand is a stored weight, or a gather of rows from one.
struct Candidate {
  size_t weightOperand() const;
  /// Those of the weight, in f32.
  Tensor valuesIn(const Graph& graph) const;

  const Node* node;
  /// The variable or constant.
  ValueId weight;
  /// Whether the node reads its transpose.
  bool isTransposed;
};

/// Those on f32, f16 or bf16, in order. Nodes of gradients are left out, and so are the tables of rotary embeddings.
std::vector<Candidate> candidatesIn(const Graph& graph);

/// The result of each convolution behind its bias, batch norm and clamp, unless it is only an output of the graph.
std::set<ValueId> layerResultsOf(const Graph& graph, std::span<const Candidate> candidates);

/// The values that static quantization rounds: those, and the input of each product.
ValueIds activationsOf(const Graph& graph, std::span<const Candidate> candidates);

}  // namespace dodiff
