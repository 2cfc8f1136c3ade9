#pragma once

#include <optional>
#include <span>
#include <vector>

#include "graph/graph.h"
#include "runtime/jit/program.h"

namespace dodiff::jit {

/// An input or output of a loop.
struct Stream {
  int64_t rowStride() const { return strides[strides.size() - 2]; }
  int64_t columnStride() const { return strides.back(); }
  /// Whether elements that differ along a row are not neighbours.
  bool isScattered() const { return columnStride() != 0 && columnStride() != 1; }
  int64_t elementBytes() const { return static_cast<int64_t>(byteSize(dtype)); }
  Access access() const;

  /// In elements, along the axes of the space. They are 0 where an input is broadcast and where an output is reduced.
  Sizes strides;
  DType dtype = DType::f32;
  /// Set for the result of a reduction.
  std::optional<ReduceOp> reduceOp;
};

/// The indices that a loop visits, with its axes ordered as they lie in memory and merged where all operands allow it.
/// The last two axes are the rows and columns of the blocks that a kernel runs.
struct IterationSpace {
  IterationSpace(const Graph& body, std::span<const Layout> inputs);

  int64_t rows() const { return sizes[sizes.size() - 2]; }
  int64_t columns() const { return sizes.back(); }
  /// The number of a stream's distinct elements.
  int64_t countOf(const Stream& stream) const;
  /// The most equal units that the space can be cut into, in row-major order, so that they cut the stream's memory into
  /// equal pieces in the same order.
  int64_t unitsOf(const Stream& stream) const;

  Sizes sizes;
  /// The inputs, then the outputs.
  std::vector<Stream> streams;
  /// Over each output's own axes.
  std::vector<Layout> outputLayouts;
};

}  // namespace dodiff::jit
