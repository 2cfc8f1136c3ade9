#include "graph/io/number_lists.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>

#include "graph/support/fail.h"
#include "graph/tensor/convert.h"
#include "graph/tensor/type.h"

namespace dodiff {
namespace {

/// A double that rounds to `value` and prints as briefly: 0.1 and not 0.10000000149011612.
double withFewDigits(float value) {
  const std::string digits = fmt::to_string(value);
  double brief = value;
  std::from_chars(digits.data(), digits.data() + digits.size(), brief);
  return static_cast<float>(brief) == value ? brief : value;
}

template <class T>
Tensor converted(DType dtype, const Sizes& shape, std::span<const T> numbers) {
  if (const int64_t count = elementCount(shape); count != std::ssize(numbers)) {
    fail("{} needs {} values, but has {}", Type{dtype, toShape(shape)}, count, numbers.size());
  }
  return Tensor::from(shape, numbers).castTo(dtype);
}

}  // namespace

std::optional<std::vector<double>> toReals(const Tensor& tensor) {
  if (!isFloat(tensor.dataType())) return std::nullopt;
  std::vector<double> reals = toVector<double>(tensor);
  for (double& real : reals) {
    if (tensor.dataType() != DType::f64) real = withFewDigits(static_cast<float>(real));
    if (std::isnan(real)) real = std::numeric_limits<double>::quiet_NaN();  // The one NaN that text has.
  }
  if (!identical(converted<double>(tensor.dataType(), tensor.shape(), reals), tensor)) return std::nullopt;
  return reals;
}

std::optional<std::vector<int64_t>> toIntegers(const Tensor& tensor) {
  if (isFloat(tensor.dataType())) return std::nullopt;
  std::vector<int64_t> integers = toVector<int64_t>(tensor);
  if (tensor.dataType() == DType::u64 && std::ranges::any_of(integers, [](int64_t n) { return n < 0; })) {
    return std::nullopt;
  }
  return integers;
}

Tensor fromReals(DType dtype, const Sizes& shape, std::span<const double> reals) {
  if (!isFloat(dtype)) fail("the values of {} belong in `integers`, not in `reals`", dtype);
  Tensor tensor = converted(dtype, shape, reals);
  const std::vector<double> kept = toVector<double>(tensor);
  for (size_t i = 0; i < reals.size(); ++i) {
    if (std::isinf(kept[i]) && !std::isinf(reals[i])) fail("{} is beyond the range of {}", reals[i], dtype);
  }
  return tensor;
}

Tensor fromIntegers(DType dtype, const Sizes& shape, std::span<const int64_t> integers) {
  if (isFloat(dtype)) fail("the values of {} belong in `reals`, not in `integers`", dtype);
  Tensor tensor = converted(dtype, shape, integers);
  const std::vector<int64_t> kept = toVector<int64_t>(tensor);
  for (size_t i = 0; i < integers.size(); ++i) {
    const bool fits = kept[i] == integers[i] && (dtype != DType::u64 || integers[i] >= 0);
    if (!fits) fail("{} is beyond the range of {}", integers[i], dtype);
  }
  return tensor;
}

}  // namespace dodiff
