#pragma once

// What the ops that work along one axis, or that compare elements, share.

#include <algorithm>
#include <span>

#include "graph/tensor/type.h"
#include "ops/support/elementwise.h"

namespace dodiff {

/// A row-major array seen as [outer, length, inner]. It has `count()` lines along the middle axis.
struct Lines {
  Lines(std::span<const int64_t> sizes, int64_t axis) {
    const size_t index = normalizeAxis(axis, sizes.size());
    outer = elementCount(sizes.first(index));
    length = sizes[index];
    inner = elementCount(sizes.subspan(index + 1));
  }

  int64_t count() const { return outer * inner; }
  /// Where a line's first element lies. The others follow in steps of `inner`.
  int64_t startOf(int64_t line) const { return (line / inner * length * inner) + (line % inner); }

  /// Calls `action(first, count)` for bundles of neighbouring lines, from line `begin` up to `end`. Lines that advance
  /// together read memory in rows. A lone line has a count that is known when compiling, so its state can be a
  /// register.
  template <class Action>
  void forEachBundle(int64_t begin, int64_t end, const Action& action) const {
    for (int64_t count = 0; begin < end; begin += count) {
      count = std::min({kMaxBundle, end - begin, inner - (begin % inner)});
      if (count == 1) {
        action(begin, std::integral_constant<int64_t, 1>{});
      } else {
        action(begin, count);
      }
    }
  }

  static constexpr int64_t kMaxBundle = 64;

  int64_t outer;
  int64_t length;
  int64_t inner;
};

/// The order of sorting, in which NaN is larger than any number and equal to itself.
template <class T>
bool sortsBefore(T a, T b) {
  return a < b || (isNan(b) && !isNan(a));
}

/// Calls `action.operator()<T>(values)` with x in a type that keeps its order. Few types mean few copies of a sort.
template <class Action>
void dispatchCompared(const Tensor& x, const Action& action) {
  if (x.dataType() == DType::f32) return action.template operator()<float>(x);
  if (x.dataType() == DType::f64) return action.template operator()<double>(x);
  if (x.dataType() == DType::u64) return action.template operator()<uint64_t>(x);
  action.template operator()<int64_t>(x.castTo(DType::i64));
}

/// A part of this family.
void registerCumulative(OpRegistry& registry);

}  // namespace dodiff
