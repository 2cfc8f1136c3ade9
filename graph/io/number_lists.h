#pragma once

// A tensor's elements as the numbers that people read and type in a text file.

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include <dodiff/tensor.h>

namespace dodiff {

/// The elements of a floating-point tensor, with few digits. Absent if text would lose bits, such as the sign of a NaN.
std::optional<std::vector<double>> toReals(const Tensor& tensor);

/// The elements of an integer or bool tensor. Absent if one is beyond i64.
std::optional<std::vector<int64_t>> toIntegers(const Tensor& tensor);

/// Both throw if the numbers are too many, too few, of the wrong kind for `dtype`, or beyond its range.
Tensor fromReals(DType dtype, const Sizes& shape, std::span<const double> reals);
Tensor fromIntegers(DType dtype, const Sizes& shape, std::span<const int64_t> integers);

}  // namespace dodiff
