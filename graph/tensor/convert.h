#pragma once

#include <cstdint>
#include <limits>
#include <type_traits>
#include <vector>

#include <dodiff/tensor.h>

namespace dodiff {

/// One element as another type. Integers wrap; floats truncate and saturate, and NaN becomes the integer 0.
template <class To, class From>
To convert(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (std::is_class_v<From>) {
    return convert<To>(static_cast<float>(value));
  } else if constexpr (std::is_class_v<To>) {
    return To(static_cast<double>(value));
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> && !std::is_same_v<To, bool>) {
    using Limits = std::numeric_limits<To>;
    if (value <= static_cast<From>(Limits::min())) return Limits::min();
    if (value >= static_cast<From>(Limits::max())) return Limits::max();
    return value == value ? static_cast<To>(value) : To{0};  // NOLINT(misc-redundant-expression): false for NaN
  } else {
    return static_cast<To>(value);  // NOLINT(bugprone-signed-char-misuse): i8 is a number
  }
}

/// Converts each element of `source` into `target`, which has as many.
void convertInto(const Tensor& source, Tensor& target);

/// The elements of a tensor of any type, converted.
template <class T>
std::vector<T> toVector(const Tensor& tensor) {
  const Tensor converted = tensor.castTo(dtypeOf<T>());
  return {converted.values<T>().begin(), converted.values<T>().end()};
}

/// A vector of i64.
inline Tensor toTensor(const Sizes& values) { return Tensor::from<int64_t>({std::ssize(values)}, values); }

/// Equal types, shapes and bits.
bool identical(const Tensor& a, const Tensor& b);

}  // namespace dodiff
