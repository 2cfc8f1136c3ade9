#pragma once

// The three ways in which indices name places in an array. A gather reads those places, and a scatter writes them.

#include <functional>
#include <span>
#include <string>

#include "graph/op_def.h"

namespace dodiff {

/// The places that some indices name: `count` stretches of `width` elements, each at a multiple of `width`.
struct Places {
  int64_t count = 0;
  int64_t width = 1;
  /// Writes where the stretches from number `first` on start. Throws for an index out of range.
  std::function<void(int64_t first, std::span<int64_t> starts)> locate;
};

/// Its rules are for nodes whose operand 0 is the array and whose operand 1 is the indices.
struct Addressing {
  /// What follows "gather" and "scatter" in the names of the two ops.
  std::string suffix;
  /// The one integer attribute that the rules read.
  std::string attribute;
  /// Checks the two operands, and returns the shape of what is at the places.
  Shape (*pickedShape)(const InferContext& c);
  /// For operands that passed that check. The result refers to both arguments.
  Places (*places)(const Sizes& array, const Tensor& indices, int64_t attribute);
};

/// Each index names a whole slice along one axis.
const Addressing& bySlices();
/// Each index names one element, by replacing one coordinate of its own position.
const Addressing& byElements();
/// Each vector of indices names the slice that has those first coordinates.
const Addressing& byCoordinates();

}  // namespace dodiff
