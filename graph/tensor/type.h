#pragma once

#include <optional>
#include <span>
#include <string>

#include <fmt/base.h>

#include <dodiff/dim.h>
#include <dodiff/tensor.h>

namespace dodiff {

/// What a graph knows about a value before it runs.
struct Type {
  static Type of(const Tensor& tensor);

  /// True if every size is a number.
  bool isConcrete() const;
  /// True if every size is a number or an expression over symbols, as in a graph that is being compiled.
  bool isBindable() const;
  /// Throws unless the type is concrete.
  Sizes sizes() const;
  bool operator==(const Type&) const = default;

  DType dtype = DType::f32;
  /// Absent if not even the rank is known.
  std::optional<Shape> shape;
};

/// Such as "f32[batch,64]", or "f32[*]" without a rank.
std::string toString(const Type& type);
std::string toString(const Shape& shape);
std::string toString(const Sizes& sizes);

/// What fmt can print, with a plain `{}`.
template <class T>
concept Printable = std::same_as<T, Dim> || std::same_as<T, DType> || std::same_as<T, Type>;

inline Shape toShape(const Sizes& sizes) { return {sizes.begin(), sizes.end()}; }
/// Absent if any size is symbolic.
std::optional<Sizes> toSizes(const Shape& shape);
/// `rank` different unknowns.
Shape unknownShape(size_t rank);
/// For choices of speed alone: a middling number in the place of each symbolic size.
Sizes typicalSizes(const Shape& shape);

/// The number of elements. Throws if it overflows or a size is negative.
int64_t elementCount(std::span<const int64_t> sizes);
Dim elementCount(std::span<const Dim> shape);

/// The better known of two sizes that have to be equal. Absent if they never can be.
std::optional<Dim> unify(const Dim& a, const Dim& b);
/// NumPy's broadcast of two shapes. Absent if they never can fit.
std::optional<Shape> broadcastShapes(const Shape& a, const Shape& b);

/// Counts a negative axis from the end. Throws if it is out of range.
size_t normalizeAxis(int64_t axis, size_t rank);
/// For each axis below `rank`, whether the list has it. Throws if one is out of range or repeated.
std::vector<bool> axisMask(std::span<const int64_t> axes, size_t rank);

}  // namespace dodiff

/// With `format_as` in its place, each file would compile fmt's formatter for strings again.
template <dodiff::Printable T>
struct fmt::formatter<T> {
  constexpr auto parse(format_parse_context& context) { return context.begin(); }
  appender format(const T& value, format_context& context) const;
};
