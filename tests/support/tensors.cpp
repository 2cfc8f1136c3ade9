#include "tests/support/tensors.h"

#include <cmath>

#include "graph/support/fail.h"
#include "graph/tensor/random.h"
#include "graph/tensor/type.h"

namespace dodiff::test {
namespace {

Tensor integersOf(DType dtype, const Sizes& shape, const Sizes& values) {
  return Tensor::from<int64_t>(shape, values).castTo(dtype);
}

bool isClose(double actual, double expected, Tolerance tolerance) {
  if (!std::isfinite(expected)) return std::isnan(expected) ? std::isnan(actual) : actual == expected;
  return std::fabs(actual - expected) <= tolerance.absolute + (tolerance.relative * std::fabs(expected));
}

Sizes indexOf(int64_t position, const Sizes& shape) {
  Sizes index(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; position /= shape[axis]) index[axis] = position % shape[axis];
  return index;
}

/// Compares the elements as T.
template <class T, class Agree>
std::string elementDifference(const Tensor& actual, const Tensor& expected, const Agree& agree) {
  const Tensor wideActual = actual.castTo(dtypeOf<T>());
  const Tensor wideExpected = expected.castTo(dtypeOf<T>());
  const T* got = wideActual.values<T>().data();
  const T* wanted = wideExpected.values<T>().data();
  int64_t first = 0;
  int64_t count = 0;
  for (int64_t i = expected.size(); i-- > 0;) {
    if (agree(got[i], wanted[i])) continue;
    first = i;
    ++count;
  }
  if (count == 0) return "";
  return fmt::format("{} elements of {} differ; the one at {} is {}, not {}", count, Type::of(expected),
                     toString(indexOf(first, expected.shape())), got[first], wanted[first]);
}

}  // namespace

Tensor tensorOf(DType dtype, const Sizes& shape, const std::vector<double>& values) {
  return Tensor::from<double>(shape, values).castTo(dtype);
}

Tensor f32(const Sizes& shape, const std::vector<double>& values) { return tensorOf(DType::f32, shape, values); }
Tensor f64(const Sizes& shape, const std::vector<double>& values) { return tensorOf(DType::f64, shape, values); }
Tensor i32(const Sizes& shape, const Sizes& values) { return integersOf(DType::i32, shape, values); }
Tensor i64(const Sizes& shape, const Sizes& values) { return integersOf(DType::i64, shape, values); }
Tensor bools(const Sizes& shape, const Sizes& values) { return integersOf(DType::boolean, shape, values); }

Tensor f32(const std::vector<double>& values) { return f32({std::ssize(values)}, values); }
Tensor f64(const std::vector<double>& values) { return f64({std::ssize(values)}, values); }
Tensor i32(const Sizes& values) { return i32({std::ssize(values)}, values); }
Tensor i64(const Sizes& values) { return i64({std::ssize(values)}, values); }
Tensor bools(const Sizes& values) { return bools({std::ssize(values)}, values); }

Tensor randomTensor(DType dtype, const Sizes& shape, uint64_t seed, Domain domain) {
  if (dtype == DType::boolean) domain = {0, 2};
  const bool isWhole = !isFloat(dtype);
  const RandomStream stream(seed);
  Tensor tensor = Tensor::uninitialized(DType::f64, shape);
  double* values = tensor.mutableValues<double>().data();
  for (int64_t i = 0, count = tensor.size(); i < count; ++i) {
    const double value = domain.low + ((domain.high - domain.low) * stream.uniform(static_cast<uint64_t>(i)));
    values[i] = isWhole ? std::floor(value) : value;
  }
  return tensor.castTo(dtype);
}

Tolerance toleranceOf(DType dtype) {
  switch (dtype) {
    case DType::f64:
      return {1e-12, 1e-13};
    case DType::f32:
      return {1e-5, 1e-6};
    case DType::f16:
      return {4e-3, 2e-3};
    case DType::bf16:
      return {3e-2, 1.6e-2};
    default:
      return {};
  }
}

std::string difference(const Tensor& actual, const Tensor& expected, Tolerance tolerance) {
  if (Type::of(actual) != Type::of(expected))
    return fmt::format("got {}, not {}", Type::of(actual), Type::of(expected));
  if (!isFloat(expected.dataType())) return elementDifference<int64_t>(actual, expected, std::equal_to{});
  return elementDifference<double>(actual, expected, [&](double a, double b) { return isClose(a, b, tolerance); });
}

std::string difference(const Tensor& actual, const Tensor& expected) {
  return difference(actual, expected, toleranceOf(expected.dataType()));
}

}  // namespace dodiff::test
