#pragma once

#include <span>
#include <vector>

#include "graph/graph.h"

namespace dodiff {

/// Bounds on all elements of a value.
struct Bounds {
  double low = 0;
  double high = 0;
};

/// Interval arithmetic over the elementwise formulas of a graph. It allows for rounding and for flushed denormals.
class IntervalAnalysis {
 public:
  /// The results follow from the `given` values and scalar constants.
  IntervalAnalysis(const Graph& graph, std::span<const ValueId> given, std::span<const ValueId> results);

  /// The bounds of the given values. Set them before each call of `provesFinite`.
  std::span<Bounds> given() { return std::span(bounds_).first(givenCount_); }
  /// Whether nothing on the way to the results can be infinite or NaN. It is false for an op that it has no rule for.
  bool provesFinite();
  /// Valid after `provesFinite` has returned true.
  Bounds result(size_t index) const { return bounds_[results_[index]]; }

 private:
  struct Operation {
    Bounds (*rule)(Bounds, Bounds);
    /// Indices into `bounds_`. An op with one operand has it twice.
    size_t first;
    size_t second;
    size_t result;
    /// The result's type holds any number up to this.
    double largest;
  };

  size_t givenCount_;
  std::vector<Bounds> bounds_;
  std::vector<Operation> operations_;
  std::vector<size_t> results_;
};

}  // namespace dodiff
