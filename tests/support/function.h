#pragma once

#include <vector>

#include "graph/graph.h"

namespace dodiff::test {

/// Some values of a graph as a function of the placeholders that they reach, at one point.
struct Function {
  Graph& graph() const { return Graph::of(outputs.at(0)); }
  /// Runs op by op. The graph's outputs become the function's.
  std::vector<Tensor> evaluate() const;

  Variables inputs;
  std::vector<Tensor> arguments;
  Variables outputs;
};

}  // namespace dodiff::test
