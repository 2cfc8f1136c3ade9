#pragma once

// Catch2 assertions about tensors and errors.

#include <string>
#include <utility>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers.hpp>
#include <catch2/matchers/catch_matchers_exception.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <dodiff/error.h>

#include "tests/support/tensors.h"

/// Checks that the expression throws a dodiff::Error whose message contains the text.
#define CHECK_FAILS(expression, text)             \
  CHECK_THROWS_MATCHES(expression, dodiff::Error, \
                       Catch::Matchers::MessageMatches(Catch::Matchers::ContainsSubstring(text)))

template <>
struct Catch::StringMaker<dodiff::Tensor> {
  static std::string convert(const dodiff::Tensor& tensor) { return tensor.toString(); }
};

namespace dodiff::test {

/// `CHECK_THAT(actual, CloseTo(expected))`, in the sense of `difference`.
class CloseTo : public Catch::Matchers::MatcherBase<Tensor> {
 public:
  CloseTo(Tensor expected, Tolerance tolerance) : expected_(std::move(expected)), tolerance_(tolerance) {}
  explicit CloseTo(const Tensor& expected) : CloseTo(expected, toleranceOf(expected.dataType())) {}

  bool match(const Tensor& actual) const override {
    difference_ = difference(actual, expected_, tolerance_);
    return difference_.empty();
  }
  std::string describe() const override { return "is close to " + expected_.toString() + "\n" + difference_; }

 private:
  Tensor expected_;
  Tolerance tolerance_;
  mutable std::string difference_;
};

/// `CHECK_THAT(actual, equalTo(expected))`: without tolerance, and NaN equals NaN.
inline CloseTo equalTo(const Tensor& expected) { return {expected, Tolerance{}}; }

}  // namespace dodiff::test
