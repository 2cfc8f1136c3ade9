#pragma once

#include <functional>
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
  /// Who computes the results. In an exported graph, a resize of free sizes has ONNX's weights: f32, and merged where
  /// taps fall on one element.
  enum class Subject : uint8_t { own, exported };

  Oracle(Function function, Subject subject)
      : function_(std::move(function)), subject_(subject), expected_(function_.evaluate()) {}

  const std::vector<Tensor>& expected() const { return expected_; }
  /// Empty if `run` gives the right results. It may throw only if the noise can make the function throw.
  std::string mismatch(const std::function<std::vector<Tensor>()>& run);
  /// Whether some result has needed that allowance.
  bool wasLenient() const { return !spreads_.empty(); }

 private:
  void measureSpreads();

  Function function_;
  Subject subject_;
  std::vector<Tensor> expected_;
  /// For each element of each result, how far the noise has moved it.
  std::vector<std::vector<double>> spreads_;
  int failedRuns_ = 0;
  /// The noisy runs cannot tell the spreads: those that were needed failed, or there are too many outcomes.
  bool isUndecided_ = false;
};

}  // namespace dodiff::test
