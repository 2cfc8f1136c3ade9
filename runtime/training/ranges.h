#pragma once

#include <span>
#include <vector>

#include "graph/graph.h"

namespace dodiff {

/// Bounds on all elements of a value.
struct Range {
  double low = 0;
  double high = 0;
};

/// Interval arithmetic over the elementwise formulas of a graph. It allows for rounding and for flushed denormals.
class RangeAnalysis {
 public:
  /// The results follow from the `given` values and scalar constants.
  RangeAnalysis(const Graph& graph, std::span<const ValueId> given, std::span<const ValueId> results);

  /// Write these before each call of `provesFinite`.
  std::span<Range> given() { return std::span(ranges_).first(givenCount_); }
  /// Whether nothing on the way to the results can be infinite or NaN. It is false for an op that it has no rule for.
  bool provesFinite();
  /// After a proof.
  Range result(size_t index) const { return ranges_[results_[index]]; }

 private:
  struct Operation {
    Range (*rule)(Range, Range);
    /// Indices into `ranges_`. An op with one operand has it twice.
    size_t first;
    size_t second;
    size_t result;
    /// The result's type holds any number up to this.
    double largest;
  };

  size_t givenCount_;
  std::vector<Range> ranges_;
  std::vector<Operation> operations_;
  std::vector<size_t> results_;
};

}  // namespace dodiff
