#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace dodiff {

using BufferId = uint32_t;

/// A block of memory that one step writes, or that is filled before any runs.
struct Buffer {
  enum class Kind : uint8_t {
    input,      ///< The caller's.
    output,     ///< The caller's.
    temporary,  ///< Part of the arena.
    constant,
    variable,
    derived,  ///< Computed from constants and variables alone, and kept from run to run.
  };

  bool isInvariant() const { return kind >= Kind::constant; }

  Kind kind = Kind::temporary;
  size_t bytes = 0;
  /// Which input or output this is, or where a temporary starts in the arena.
  size_t position = 0;
  Tensor constant;
  std::shared_ptr<StoredVariable> variable;
};

/// Where a value's elements lie. Views of one value share its buffer.
struct Array {
  const Sizes& sizes() const { return layout.sizes; }
  /// From the start of the buffer to the element at index 0.
  int64_t byteOffset() const { return layout.offset * static_cast<int64_t>(byteSize(dtype)); }
  Array with(Layout other) const { return {buffer, dtype, std::move(other)}; }

  BufferId buffer = 0;
  DType dtype = DType::f32;
  Layout layout;
};
using Arrays = std::vector<Array>;

inline float* floats(std::byte* address) { return reinterpret_cast<float*>(address); }

/// Runs a kernel. `operands` points to the element at index 0 of each input, then of each output.
using Launch = std::function<void(std::span<std::byte* const> operands, std::byte* scratch)>;

/// Code for fixed sizes and layouts.
struct Kernel {
  /// For people, such as "oneDNN brg_matmul:avx2".
  std::string implementation;
  /// Called once for each concurrent run, so what it returns may have state.
  std::function<Launch()> instantiate;
  size_t scratchBytes = 0;
  double flops = 0;
  /// Whether an output may have the address of an input that nothing reads later. If absent, none may.
  std::function<bool(size_t output, size_t input)> mayOverwrite;
  /// All that decides the results, apart from the operands and their layouts. Plans share what kernels of one
  /// signature derive from the same weights. Without one, nothing is shared.
  std::function<std::string()> signature;
};

/// The `instantiate` of a kernel without state.
inline std::function<Launch()> stateless(Launch launch) {
  return [launch = std::move(launch)] { return launch; };
}

struct Step {
  Kernel kernel;
  Arrays inputs;
  /// Each has a buffer of its own.
  Arrays outputs;
  /// The node of the optimized graph that it belongs to. Null if it delivers an output.
  const Node* node = nullptr;
  /// Where its scratch memory starts in the arena.
  size_t scratchPosition = 0;
};

/// A graph as a sequence of kernels.
struct Schedule {
  std::vector<Buffer> buffers;
  /// The steps that write derived buffers.
  std::vector<Step> prelude;
  std::vector<Step> steps;
};

}  // namespace dodiff
