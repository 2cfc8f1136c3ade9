#pragma once

#include <span>

#include "passes/fusion/fuse_epilogues.h"
#include "passes/specialize/specialize.h"

namespace dodiff {

/// What the runtime's kernels can do. The passes know nothing else about them.
struct Target {
  /// If so, a composite op is not decomposed.
  NodeTest hasKernel;
  /// The name of the kernel for a node, which outlives the graph. Empty for none.
  std::function<std::string_view(const Graph&, const Node&)> selectKernel;
  /// Whether the kernel that is recorded on a node can have elementwise ops fused into it.
  NodeTest takesEpilogue;
  PostOpTest isPostOp;
  /// Whether a node can be part of a fused loop.
  NodeTest canFuse;
  /// Whether matmuls may run on a kernel that reads the weights which were packed for their transpose.
  bool readsTransposedWeights = false;
};

/// A pass keeps the graph's placeholders and outputs, in their order.
struct Pass {
  std::string_view name;
  std::function<void(Graph&)> run;
};

/// The passes for inputs of which this is known, in order. They refer to both arguments.
std::vector<Pass> passesFor(std::span<const Value> inputs, const Target& target);

/// Runs them all.
Graph optimize(const Graph& graph, std::span<const Value> inputs, const Target& target);

}  // namespace dodiff
