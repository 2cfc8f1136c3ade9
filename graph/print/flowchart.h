#pragma once

// A graph reduced to what a large drawing shows: its inputs and ops, with each weight as a property of its readers.

#include "graph/print/print.h"

namespace dodiff {

struct Flowchart {
  /// A variable or a constant array, perhaps transposed or reshaped.
  struct Weight {
    std::string name;
    Sizes sizes;
  };

  /// What a placeholder of a region stands for.
  struct Argument {
    std::string name;
    std::optional<Weight> weight;
  };

  struct Edge {
    size_t source;
    ValueId value;
  };

  struct Vertex {
    const Node* node;
    /// Equal for ops of the same attributes, types and regions, whose weights have the same types.
    size_t signature = 0;
    /// Equal for ops of one signature if their small constants are.
    size_t constants = 0;
    std::vector<Edge> operands;
    /// The largest that it reads.
    std::optional<Weight> weight;
  };

  /// A region has an argument for each of its placeholders.
  explicit Flowchart(const View& view, std::vector<Argument> arguments = {});

  /// With the vertices in another topological order, in which the inputs still come first.
  Flowchart reordered(std::span<const size_t> order) const;
  /// Those of a region of the node.
  std::vector<Argument> argumentsOf(const Node& node, const Graph& region) const;
  std::string nameOf(ValueId value) const;
  bool isGradient(size_t vertex) const { return vertices[vertex].node->origin.gradient; }

  const Graph* graph;
  /// The inputs, and then the ops in topological order.
  std::vector<Vertex> vertices;
  size_t inputCount = 0;
  std::vector<Edge> outputs;
  /// Whether the copies of a repeat have to agree in their small constants.
  bool comparesConstants = true;

 private:
  void addOp(Vertex vertex, std::vector<std::optional<size_t>>& sources);
  std::optional<Weight> weightOf(ValueId value) const;

  std::map<ValueId, Argument> arguments_;
};

}  // namespace dodiff
