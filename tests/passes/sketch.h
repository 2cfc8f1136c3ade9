#pragma once

#include <functional>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace dodiff::test {

/// A graph that a test builds, with a value for each placeholder.
class Sketch {
 public:
  using Pass = std::function<void(Graph&)>;

  /// A placeholder that is fed this value. By default it has the value's type.
  SDVariable input(const Tensor& value, const std::optional<Shape>& shape = std::nullopt);
  /// An f32 placeholder that is fed random numbers.
  SDVariable random(const Sizes& sizes);
  SDVariable constant(const Tensor& value);
  SDVariable variable(const Tensor& value);

  const std::vector<Tensor>& arguments() const { return arguments_; }
  /// What these outputs need, and all placeholders.
  Graph graph(const Variables& outputs) const;
  /// Computes one value, op by op.
  Tensor valueOf(const SDVariable& output) const;
  /// The graph after a pass. Checks that it still has every placeholder, and gives the same results.
  Graph after(const Pass& pass, const Variables& outputs) const;

 private:
  std::shared_ptr<Graph> graph_ = std::make_shared<Graph>();
  std::vector<Tensor> arguments_;
};

/// -x, by an op of that name that has no gradient rule.
SDVariable withoutRule(const SDVariable& x, const std::string& name);

/// The ops in order, without the leaves, and with regions in braces: "mmul fused_loop{add tanh}".
std::string opsOf(const Graph& graph);

/// How many nodes outside regions have the op of that name.
size_t countOf(const Graph& graph, const std::string& op);

}  // namespace dodiff::test
