#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "runtime/jit/backend.h"

namespace dodiff::jit {

class LoopDriver;

/// Whether a loop can compute this elementwise node, or end in this reduction. The node's sizes are known.
bool canFuse(const Graph& graph, const Node& node);

struct LoopOptions {
  /// At most this many. Small loops stay on one.
  int threads = 1;
  Backend backend = bestBackend();
};

/// One pass over memory that computes a region of fusable nodes. It is immutable, so threads may share it.
///
/// In the body, every elementwise node and every reduction's operand has the same, non-empty shape. Placeholders and
/// constants broadcast to it. Constants have one element or are a reduction's axes. Nothing reads a reduction's result.
/// The outputs are distinct results of nodes. All nodes are wide, in the sense of `isWide`, or none is.
class Loop {
 public:
  /// `inputs` has a layout for each of the body's placeholders.
  Loop(const Graph& body, std::span<const Layout> inputs, const LoopOptions& options);

  /// Each output is packed, with its axes nested as most of the inputs' are.
  const std::vector<Layout>& outputLayouts() const;
  /// Whether an output may be written over an input, at the same address.
  bool mayOverwrite(size_t output, size_t input) const;
  size_t scratchBytes() const;
  std::string implementation() const;

  /// `operands` points to the element at index 0 of each input, with its offset applied, then of each output.
  /// `scratch` is aligned to `kAlignment`. It allocates nothing.
  void run(std::span<std::byte* const> operands, std::byte* scratch) const;

 private:
  size_t inputCount_;
  std::shared_ptr<const LoopDriver> driver_;
};

}  // namespace dodiff::jit
