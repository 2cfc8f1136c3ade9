#pragma once

// Tensors for tests: literals, seeded random ones, and their comparison.

#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include <dodiff/tensor.h>

namespace dodiff::test {

inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
inline constexpr double kInf = std::numeric_limits<double>::infinity();

/// The values in row-major order, converted to `dtype`.
Tensor tensorOf(DType dtype, const Sizes& shape, const std::vector<double>& values);

// With a shape, which is `{}` for a scalar: `f32({2, 2}, {1, 0, 0, 1})`.
Tensor f32(const Sizes& shape, const std::vector<double>& values);
Tensor f64(const Sizes& shape, const std::vector<double>& values);
Tensor i32(const Sizes& shape, const Sizes& values);
Tensor i64(const Sizes& shape, const Sizes& values);
Tensor bools(const Sizes& shape, const Sizes& values);

// Without one, a vector: `f32({1, 2, 3})`.
Tensor f32(const std::vector<double>& values);
Tensor f64(const std::vector<double>& values);
Tensor i32(const Sizes& values);
Tensor i64(const Sizes& values);
Tensor bools(const Sizes& values);

/// The numbers from `low` up to, but not including, `high`.
struct Domain {
  double low = -1;
  double high = 1;
};

/// Uniform over the domain, and the same for the same seed. Integers are rounded down; bools are a fair coin.
Tensor randomTensor(DType dtype, const Sizes& shape, uint64_t seed, Domain domain = {});

/// Two finite numbers are close if they differ by at most `absolute + relative * |expected|`.
struct Tolerance {
  double relative = 0;
  double absolute = 0;
};

/// What a few roundings of numbers near 1 can add up to. Integers and bools get none.
Tolerance toleranceOf(DType dtype);

/// Empty if the types and shapes are equal and the elements close; otherwise it says where they differ.
/// NaN is close to NaN alone, an infinity to itself alone, and an integer or bool only to its equal.
std::string difference(const Tensor& actual, const Tensor& expected, Tolerance tolerance);
/// The same with the tolerance of the expected element type.
std::string difference(const Tensor& actual, const Tensor& expected);

}  // namespace dodiff::test
