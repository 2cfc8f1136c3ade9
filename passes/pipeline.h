#pragma once

#include <span>

#include "passes/fusion/fuse_epilogues.h"
#include "passes/specialize/specialize.h"

namespace dodiff {

/// What the runtime's kernels can do. The passes know nothing else about them.
struct Target {
  NodeTest hasKernel;
  EpilogueTest canAppend;
  NodeTest canFuse;
};

/// It keeps the graph's placeholders and outputs, in their order.
struct Pass {
  std::string_view name;
  std::function<void(Graph&)> run;
};

/// The passes for one set of inputs, in order. They refer to both arguments.
std::vector<Pass> passesFor(std::span<const InputFacts> inputs, const Target& target);

/// Runs them all.
Graph optimize(const Graph& graph, std::span<const InputFacts> inputs, const Target& target);

}  // namespace dodiff
