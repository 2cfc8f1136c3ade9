#pragma once

#include <map>
#include <set>

#include "passes/input_shapes/batched_value.h"

namespace dodiff {

/// A graph for several examples may sum over them, and divide by their number. This sees to it that the number is the
/// new one.
class ExampleCounts {
 public:
  /// `values` has what each old value has become so far.
  ExampleCounts(const Graph& old, const BatchedValues& values, int64_t examples)
      : old_(old), values_(values), examples_(examples) {}

  /// For each node in turn, once it is copied.
  void track(const Node& node);
  /// The value for a computation on floats. Integers that were read off the sizes stand for the old ones until then.
  SDVariable updated(ValueId value);
  /// Throws if the node divides a sum over the examples by what may be their old number.
  void checkDivisor(const Node& node) const;

 private:
  const Graph& old_;
  const BatchedValues& values_;
  int64_t examples_;
  /// The old values that follow from sums over the examples, and from the sizes of batches.
  std::set<ValueId> sums_;
  std::set<ValueId> counts_;
  std::map<ValueId, SDVariable> updated_;
};

}  // namespace dodiff
