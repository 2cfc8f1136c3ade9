#pragma once
#include <cstdint>
#include <optional>
#include <span>

#include <absl/functional/function_ref.h>

#include <dodiff/tensor.h>

#include "graph/support/small_vector.h"

namespace dodiff {

/// A number for each axis.
using PerAxis = SmallVector<int64_t, 5>;
/// Indices of axes.
using AxisOrder = SmallVector<size_t, 5>;

/// Where an array's elements lie in a buffer. Strides and offset count elements; a stride may be 0 or negative.
struct Layout {
  static Layout rowMajor(PerAxis sizes);
  /// Packed without gaps, with the axes nested in `order`, outermost first.
  static Layout packed(PerAxis sizes, std::span<const size_t> order);

  size_t rank() const { return sizes.size(); }
  /// Ignores the offset and the strides of axes of size 1.
  bool isRowMajor() const;
  /// The axes by falling stride. Those of size 1 or stride 0 stay where they are.
  AxisOrder order() const;

  /// Repeats the elements to fill `target`, by NumPy's rule. The caller has checked that they fit.
  Layout broadcastTo(const PerAxis& target) const;
  /// Axis i of the result is axis `axes[i]` of this.
  Layout permuted(std::span<const size_t> axes) const;
  /// The same elements in row-major order under other sizes. Absent if strides cannot express that.
  std::optional<Layout> reshaped(const PerAxis& target) const;

  bool operator==(const Layout&) const = default;

  PerAxis sizes;
  PerAxis strides;
  int64_t offset = 0;
};

/// True if each index leads both to the same place.
bool sameAddresses(const Layout& a, const Layout& b);

/// Drops axes of size 1 and merges neighbours, where all the layouts allow it. They have equal sizes, and keep an axis.
void coalesce(std::span<Layout> layouts);

/// A stretch along the innermost axis of several layouts.
struct Row {
  /// The position of element `i` of the stretch in one of the layouts.
  int64_t at(size_t layout, int64_t i) const { return starts[layout] + (i * steps[layout]); }

  int64_t length;
  const int64_t* starts;
  const int64_t* steps;
};

/// Walks layouts of equal sizes together, in row-major order.
void forEachRow(std::vector<Layout> layouts, absl::FunctionRef<void(const Row&)> action);

/// Copies between layouts of equal sizes.
void copyElements(DType dtype, const std::byte* source, const Layout& from, std::byte* target, const Layout& to);

}  // namespace dodiff
