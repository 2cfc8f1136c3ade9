#pragma once

#include <optional>
#include <span>
#include <vector>

#include "graph/graph.h"
#include "graph/tensor/binding.h"
#include "runtime/jit/program.h"

namespace dodiff::jit {

/// The elements of one input or output, as a loop walks through them.
struct Stream {
  int64_t rowStride() const { return strides[strides.size() - 2]; }
  int64_t columnStride() const { return strides.back(); }
  /// Whether the elements of a row are neither contiguous nor all the same, so that vector loads cannot read them.
  bool isStrided() const { return columnStride() != 0 && columnStride() != 1; }
  int64_t elementBytes() const { return static_cast<int64_t>(byteSize(dtype)); }
  Access access() const;

  /// In elements, along the axes of the space. They are 0 where an input is broadcast and where an output is reduced.
  PerAxis strides;
  DType dtype = DType::f32;
  /// Set for the result of a reduction.
  std::optional<ReduceOp> reduceOp;
};

/// The indices that a loop visits. Its axes are ordered as they lie in memory (loop interchange) and merged where all
/// operands allow it (loop coalescing). There are at least two: the last two are the rows and the columns, which the
/// compiled program loops over.
struct IterationSpace {
  IterationSpace(const Graph& body, std::span<const Layout> inputs, const Binding& binding);
  /// For a caller that has arranged the axes itself, and lays out the outputs.
  IterationSpace(PerAxis sizes, std::vector<Stream> streams) : sizes(std::move(sizes)), streams(std::move(streams)) {}

  int64_t rows() const { return sizes[sizes.size() - 2]; }
  int64_t columns() const { return sizes.back(); }
  /// The number of a stream's distinct elements.
  int64_t countOf(const Stream& stream) const;
  /// For strip mining (`StripMining`): the largest n such that, if the space is cut into n equal units in row-major
  /// order, the i-th unit touches only the i-th n-th of the stream's memory. For a dense [rows, columns] stream that is
  /// rows * columns, for one value per row it is rows, and for a bias that all rows read it is 1.
  int64_t unitsOf(const Stream& stream) const;

  PerAxis sizes;
  /// The inputs, then the outputs.
  std::vector<Stream> streams;
  /// Each has the axes of its output in the graph, not those of the space.
  std::vector<Layout> outputLayouts;
};

}  // namespace dodiff::jit
