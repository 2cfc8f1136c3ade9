#pragma once

#include <optional>
#include <span>
#include <string>

#include <dodiff/tensor.h>

namespace dodiff {

/// The name of the array that holds the lengths of a ragged array's sequences: an integer for each example.
inline std::string lengthsNameOf(const std::string& array) { return array + ".lengths"; }
/// The name of the scalar that a ragged array is padded with.
inline std::string paddingNameOf(const std::string& array) { return array + ".padding"; }

/// A ragged array: sequences of unequal length, which lie end to end along axis 0.
class Sequences {
 public:
  /// The array of that name, and the lengths beside it. Throws unless they fit each other.
  Sequences(const TensorMap& arrays, const std::string& name);

  const Tensor& values() const { return values_; }
  int64_t count() const { return std::ssize(starts_) - 1; }
  int64_t lengthOf(size_t example) const { return starts_[example + 1] - starts_[example]; }
  /// The example that holds this row of the values.
  size_t exampleAt(int64_t row) const;
  bool hasLengthsOf(const Sequences& other) const { return starts_ == other.starts_; }
  /// The numbers of a shortest and a longest example. There has to be one.
  std::pair<size_t, size_t> shortestAndLongest() const;

  /// The chosen examples along a new axis 0, in the type of the scalar `padding`, which fills each up to `length`.
  Tensor padded(std::span<const size_t> chosen, int64_t length, const Tensor& padding) const;

 private:
  std::string name_;
  Tensor values_;
  /// Each example's first row, and then the number of rows.
  Sizes starts_ = {0};
};

/// Undoes the padding to `length`. The array's first axes have to be the examples and their positions, or both in one;
/// otherwise the result is absent.
std::optional<Tensor> withoutPadding(const Tensor& array, const Sizes& lengths, int64_t length);

}  // namespace dodiff
