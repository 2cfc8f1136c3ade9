#pragma once

// The values of a graph that was built for a fixed number of examples, in its copy for another number.

#include "graph/transform_rules.h"
#include "passes/input_shapes/batch_axis.h"

namespace dodiff {

struct BatchedValue {
  bool isBatched() const { return place || isStacked; }

  SDVariable value;
  /// The axis that has grown with the batch, if one has.
  std::optional<BatchAxis> place = {};
  /// Otherwise, whether it holds an old value for each example, along a new axis 0. Only a batch of 1 leads to that.
  bool isStacked = false;
};
using BatchedValues = std::vector<BatchedValue>;

/// Moves values between their forms.
struct BatchSizes {
  /// The new size of an axis that holds the examples.
  Dim grown(const Dim& size) const { return size / old * next; }

  /// From a value that is the same for each old example.
  BatchedValue repeated(const SDVariable& x, const BatchAxis& place) const;
  /// For the batching rules of `vmap`.
  MappedValue stacked(const BatchedValue& x) const;
  /// The reverse, into an axis that has size 1 in each example.
  static BatchedValue unstacked(const SDVariable& x, int64_t axis);
  /// A value of the old shape, whose elements mean nothing.
  SDVariable oldLike(const BatchedValue& x) const;

  int64_t old;
  Dim next;
};

}  // namespace dodiff
