#pragma once

#include <span>

#include "passes/fuse_epilogues.h"
#include "passes/specialize.h"

namespace dodiff {

/// What the runtime's kernels can do. The passes know nothing else about them.
struct Target {
  NodeTest hasKernel;
  EpilogueTest canAppend;
  NodeTest canFuse;
};

/// Runs all passes for one set of inputs. The result has the same placeholders and outputs, in the same order.
Graph optimize(const Graph& graph, std::span<const InputFacts> inputs, const Target& target);

}  // namespace dodiff
