#pragma once

// The three ways in which indices name places in an array. A gather reads those places, and a scatter writes them.

#include <functional>
#include <span>
#include <string>

#include "graph/op_def.h"

namespace dodiff {

/// The places that some indices name: `count` stretches of `width` elements, each at a multiple of `width`. The rows
/// of updates are described in the same way, and may lie anywhere.
struct Places {
  /// As many stretches of the same width, one after the other.
  Places inOrder() const;
  /// The same elements in shorter stretches. `part` divides the width.
  Places cutTo(int64_t part) const;
  /// The places in an array that has that many elements in the place of each.
  Places widenedBy(int64_t times) const;

  int64_t count = 0;
  int64_t width = 1;
  /// Writes where the stretches from number `first` on start. Throws for an index out of range.
  std::function<void(int64_t first, std::span<int64_t> starts)> locate;
  /// The array and the list of places both consist of this many equal parts, and the places of each lie in its own.
  int64_t planes = 1;
};

/// Indices of any integer type, as i64.
Tensor asPlainIndices(const Tensor& indices);

/// Its rules are for nodes whose operand 0 is the array and whose operand 1 is the indices.
struct Addressing {
  /// What follows "gather" and "scatter" in the names of the two ops.
  std::string suffix;
  /// The one integer attribute that the rules read.
  std::string attribute;
  /// Checks the two operands, and returns the shape of what is at the places.
  Shape (*pickedShape)(const InferContext& c);
  /// For operands that passed that check, with plain indices.
  Places (*places)(const Sizes& array, const Tensor& indices, int64_t attribute);
};

/// Each index names a whole slice along one axis.
const Addressing& bySlices();
/// Each index names one element, by replacing one coordinate of its own position.
const Addressing& byElements();
/// Each vector of indices names the slice that has those first coordinates.
const Addressing& byCoordinates();

}  // namespace dodiff
