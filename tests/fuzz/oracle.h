#pragma once

#include <string>
#include <vector>

#include "tests/support/function.h"

namespace dodiff::test {

/// What a function gives op by op, and how far rounding may take another implementation from that.
///
/// A random graph may cancel digits, or compare numbers that differ only by rounding, so no fixed tolerance suits it.
/// Where results differ, the oracle runs again with a few roundings' worth of noise on each value, and allows each
/// element to move as far as the noise moves it.
class Oracle {
 public:
  /// No value counts as more precise than the type `finest`.
  explicit Oracle(Function function, DType finest = DType::f64)
      : function_(std::move(function)), finest_(finest), expected_(function_.evaluate()) {}

  const std::vector<Tensor>& expected() const { return expected_; }
  /// Empty if `actual` is right.
  std::string mismatch(const std::vector<Tensor>& actual);
  /// Whether some result has needed that allowance.
  bool wasLenient() const { return !spreads_.empty(); }

 private:
  void measureSpreads();

  Function function_;
  DType finest_;
  std::vector<Tensor> expected_;
  /// For each element of each result, how far the noise has moved it.
  std::vector<std::vector<double>> spreads_;
};

}  // namespace dodiff::test
