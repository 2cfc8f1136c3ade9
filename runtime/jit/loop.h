#pragma once

// The JIT compiler for fused loops: regions of elementwise ops, and of the reductions that end them.
//
//   region + input layouts -> IterationSpace -> translate -> Program -> compile -> CompiledProgram
//
// - `IterationSpace` orders and merges the loop's axes, and gives each operand its strides.
// - `translate` writes the region as a `Program`, an SSA program for one element, from a formula for each op
//   (formulas.h, functions.h, casts.h).
// - `compile` (backend.h) turns that into x86-64 machine code or into bytecode. Either runs a 2-D block of any size.
// - `Blocking` cuts the space into such blocks (loop tiling), and groups those into a chunk for each thread.
// - `LoopDriver` calls the compiled program for each block. It packs strided inputs (packing.h) and completes the
//   reductions that span blocks (reducer.h).
//
// `Loop` puts these together for one region, and `LoopNest` for several that pass rows to each other.

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "runtime/jit/backend.h"
#include "runtime/jit/code_cache.h"

namespace dodiff::jit {

class LoopDriver;

/// Whether a loop can compute this elementwise node, or end in this reduction.
bool canFuse(const Graph& graph, const Node& node);

struct LoopOptions {
  /// The most threads to use. Small loops use one.
  int threads = 1;
  Backend backend = bestBackend();
};

/// What a loop is made for and from, apart from its body.
struct LoopContext {
  const Binding& binding;
  CodeCache& cache;
  LoopOptions options;
};

/// A compiled fused loop: one pass over memory that computes a region of fusable nodes. It is immutable, so threads may
/// share it.
///
/// The region, `body`, has to meet these conditions:
/// - Every elementwise result and every reduction's operand has the same, non-empty shape. Placeholders and constants
///   broadcast to it.
/// - Constants have one element or are a reduction's axes.
/// - No node reads a reduction's result, and the outputs are distinct results of nodes.
/// - Either all nodes need 64-bit lanes (passes/fusion/loop_domain.h), or none does. Logic on bools fits either.
class Loop {
 public:
  /// `inputs` has a layout for each of the body's placeholders.
  Loop(const Graph& body, std::span<const Layout> inputs, const LoopContext& context);

  /// Each output is dense, with the order of axes that most of the input elements have.
  const std::vector<Layout>& outputLayouts() const;
  /// Whether the loop can run in place, with this output at the address of this input.
  bool mayOverwrite(size_t output, size_t input) const;
  size_t scratchBytes() const;
  std::string implementation() const;

  /// `operands` points to the element at index 0 of each input, with its offset applied, then of each output. `scratch`
  /// is aligned to `kAlignment`. A run allocates nothing.
  void run(std::span<std::byte* const> operands, std::byte* scratch) const;

 private:
  size_t inputCount_;
  std::shared_ptr<const LoopDriver> driver_;
};

}  // namespace dodiff::jit
