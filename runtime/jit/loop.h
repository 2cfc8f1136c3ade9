#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "graph/graph.h"

namespace dodiff::jit {

class Sweep;

/// From the slowest to the fastest. A machine that runs one also runs those before it.
enum class Backend : uint8_t {
  tiles,   ///< An interpreter over cache-sized tiles, on Highway.
  avx2,    ///< Machine code from Xbyak, for x86-64 with AVX2 and FMA.
  avx512,  ///< The same with AVX-512.
};

std::string_view toString(Backend backend);
/// Such as "generated avx2, 2 threads".
std::string describe(Backend backend, int threads);

/// The fastest one that this machine can run, within the limit that ONEDNN_MAX_CPU_ISA sets.
Backend bestBackend();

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
  std::shared_ptr<const Sweep> sweep_;
};

}  // namespace dodiff::jit
