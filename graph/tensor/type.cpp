#include "graph/tensor/type.h"

#include <algorithm>

#include <fmt/ranges.h>

#include "graph/support/fail.h"
#include "graph/tensor/guards.h"
#include "graph/tensor/polynomial.h"

namespace dodiff {
namespace {

std::optional<Dim> broadcastDims(const Dim& a, const Dim& b) {
  if (a == b || b == 1) return a;
  if (a == 1) return b;
  const std::optional<bool> areSame = areEqual(a, b);
  // Of two different symbols either may turn out to be 1, so the result is not known.
  if (!areSame) return a.isNumber() || b.isNumber() ? unify(a, b) : Dim::unknown();
  if (*areSame) return unify(a, b);
  if (areEqual(b, 1) == true) return a;
  return areEqual(a, 1) == true ? std::optional(b) : std::nullopt;
}

}  // namespace

Type Type::of(const Tensor& tensor) { return {tensor.dataType(), toShape(tensor.shape())}; }

bool Type::isConcrete() const { return shape && std::ranges::all_of(*shape, &Dim::isNumber); }

bool Type::isBindable() const { return shape && std::ranges::all_of(*shape, dodiff::isBindable); }

Sizes Type::sizes() const {
  std::optional<Sizes> sizes = shape ? toSizes(*shape) : std::nullopt;
  if (!sizes) fail("the sizes of {} are not known until the graph is run", *this);
  return *std::move(sizes);
}

std::string toString(const Type& type) {
  return fmt::format("{}{}", type.dtype, type.shape ? toString(*type.shape) : "[*]");
}
std::string toString(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ",")); }
std::string toString(const Sizes& sizes) { return fmt::format("[{}]", fmt::join(sizes, ",")); }

std::optional<Sizes> toSizes(const Shape& shape) {
  if (!std::ranges::all_of(shape, &Dim::isNumber)) return std::nullopt;
  Sizes sizes(shape.size());
  std::ranges::transform(shape, sizes.begin(), &Dim::number);
  return sizes;
}

Shape unknownShape(size_t rank) {
  Shape shape(rank);
  std::ranges::generate(shape, Dim::unknown);
  return shape;
}

Sizes typicalSizes(const Shape& shape) {
  constexpr int64_t kTypicalSize = 64;
  constexpr int64_t kMostElements = int64_t{1} << 24;
  Sizes sizes;
  for (int64_t elements = 1; const Dim& dim : shape) {
    if (!dim.isNumber()) elements = std::min(elements * kTypicalSize, kMostElements + 1);
    sizes.push_back(dim.isNumber() ? dim.number() : elements <= kMostElements ? kTypicalSize : 1);
  }
  return sizes;
}

int64_t elementCount(std::span<const int64_t> sizes) {
  // Overflow is checked for an empty tensor too, since its strides are products of its other sizes.
  int64_t product = 1;
  bool empty = false;
  for (const int64_t size : sizes) {
    if (size < 0) fail("the shape [{}] has a negative size", fmt::join(sizes, ","));
    empty |= size == 0;
    if (size > 0 && __builtin_mul_overflow(product, size, &product)) {
      fail("the shape [{}] has too many elements", fmt::join(sizes, ","));
    }
  }
  return empty ? 0 : product;
}

Dim elementCount(std::span<const Dim> shape) {
  Dim count = 1;
  for (const Dim& dim : shape) count = count * dim;
  return count;
}

std::optional<Dim> unify(const Dim& a, const Dim& b) {
  if (areEqual(a, b) == false) return std::nullopt;
  return b.isNumber() || (!a.isNumber() && !a.name() && b.name()) ? b : a;
}

std::optional<Shape> broadcastShapes(const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  const size_t lead = result.size() - shorter.size();
  for (size_t i = 0; i < shorter.size(); ++i) {
    const std::optional<Dim> dim = broadcastDims(result[lead + i], shorter[i]);
    if (!dim) return std::nullopt;
    result[lead + i] = *dim;
  }
  return result;
}

size_t normalizeAxis(int64_t axis, size_t rank) {
  const auto count = static_cast<int64_t>(rank);
  if (axis < -count || axis >= count) fail("axis {} is out of range for rank {}", axis, rank);
  return static_cast<size_t>(axis < 0 ? axis + count : axis);
}

std::vector<bool> axisMask(std::span<const int64_t> axes, size_t rank) {
  std::vector<bool> mask(rank);
  for (const int64_t axis : axes) {
    const size_t index = normalizeAxis(axis, rank);
    if (mask[index]) fail("axis {} is repeated in [{}]", index, fmt::join(axes, ","));
    mask[index] = true;
  }
  return mask;
}

}  // namespace dodiff

template <dodiff::Printable T>
fmt::appender fmt::formatter<T>::format(const T& value, format_context& context) const {
  if constexpr (std::same_as<T, dodiff::Dim>) {
    return fmt::format_to(context.out(), "{}", value.toString());
  } else {
    return fmt::format_to(context.out(), "{}", toString(value));
  }
}

template struct fmt::formatter<dodiff::Dim>;
template struct fmt::formatter<dodiff::DType>;
template struct fmt::formatter<dodiff::Type>;
