#pragma once

// Each node is lowered by itself, to a `Fragment` (builder.h). The fragments of a graph are then linked, into a
// `Schedule` (linker.h). Linking is cheap, and one fragment serves all nodes that compute the same on the same layouts.

#include <memory>
#include <span>
#include <vector>

#include "graph/graph.h"
#include "runtime/schedule/kernel.h"

namespace dodiff {

using BufferId = uint32_t;

/// A block of memory that one step writes, or that is filled before any runs.
struct Buffer {
  enum class Kind : uint8_t {
    input,      ///< The caller's.
    output,     ///< The caller's.
    temporary,  ///< Part of the arena.
    sizeValue,  ///< A constant of this plan alone. What follows from it is not kept, since it may grow with the sizes.
    constant,
    variable,
    derived,  ///< Computed from constants and variables alone, and kept from run to run.
  };

  bool isInvariant() const { return kind >= Kind::constant; }

  Kind kind = Kind::temporary;
  size_t bytes = 0;
  /// Which input or output this is, or where a temporary starts in the arena.
  size_t position = 0;
  const Tensor* constant = nullptr;
  StoredVariable* variable = nullptr;
};

/// Where a value's elements lie, within a fragment. Views of one value share its buffer.
struct Array {
  const PerAxis& sizes() const { return layout.sizes; }
  /// From the start of the buffer to the element at index 0.
  int64_t byteOffset() const { return layout.offset * static_cast<int64_t>(byteSize(dtype)); }
  Array with(Layout other) const { return {buffer, dtype, std::move(other)}; }

  BufferId buffer = 0;
  DType dtype = DType::f32;
  Layout layout;
};
using Arrays = std::vector<Array>;

/// A kernel with its operands, within a fragment.
struct Call {
  Kernel kernel;
  Arrays inputs;
  /// Each has a buffer of its own.
  Arrays outputs;
  /// Whether it only copies its input into another layout, which one schedule need do only once.
  bool isRelayout = false;
  /// Set if it reads only invariant arrays: all that decides the results, apart from what the inputs hold.
  std::string invariantKey;
};

/// What one node is lowered to.
struct Fragment {
  /// The first buffers stand for the node's operands, and start at their element 0.
  size_t operandCount = 0;
  std::vector<Buffer> buffers;
  std::vector<Call> calls;
  Arrays results;
  /// What the buffers and kernels point to.
  std::vector<std::shared_ptr<const void>> owned;
};

/// Where element 0 of a step's input or output lies.
struct Location {
  BufferId buffer = 0;
  int64_t byteOffset = 0;
};

/// A call in a schedule.
struct Step {
  const Kernel& kernel() const { return call->kernel; }

  const Call* call = nullptr;
  /// The node of the optimized graph that it belongs to. Null if it delivers an output.
  const Node* node = nullptr;
  /// Where its inputs, and then its outputs, begin in `Schedule::locations`.
  size_t firstLocation = 0;
  /// Where its scratch memory starts in the arena.
  size_t scratchPosition = 0;
};

/// Names a step of a schedule for `graph`, to begin a message.
inline std::string describe(const Graph& graph, const Step& step) {
  return step.node != nullptr ? graph.describe(*step.node) : "output";
}

/// A graph as a sequence of kernels.
struct Schedule {
  std::span<const Location> operandsOf(const Step& step) const {
    return std::span(locations).subspan(step.firstLocation, step.call->inputs.size() + step.call->outputs.size());
  }
  std::span<const Location> inputsOf(const Step& step) const {
    return operandsOf(step).first(step.call->inputs.size());
  }
  std::span<const Location> outputsOf(const Step& step) const {
    return operandsOf(step).last(step.call->outputs.size());
  }

  std::vector<Buffer> buffers;
  std::vector<Location> locations;
  /// The steps that write derived buffers.
  std::vector<Step> prelude;
  std::vector<Step> steps;
  /// What the buffers and steps point to, apart from the graph.
  std::vector<std::shared_ptr<const void>> owned;
};

}  // namespace dodiff
