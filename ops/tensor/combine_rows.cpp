#include "ops/tensor/combine_rows.h"

#include "graph/support/compiled_targets.h"
#include "graph/tensor/dispatch.h"
#include "ops/support/elementwise.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/tensor/combine_rows.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace dodiff::HWY_NAMESPACE {
namespace {

/// `combinerOf(move)` gives the function that combines an element with its update.
template <class T>
HWY_INLINE void combineEach(const RowMoves& rows, const auto& combinerOf) {
  const auto* updates = reinterpret_cast<const T*>(rows.updates);
  auto* array = reinterpret_cast<T*>(rows.array);
  const std::span<const RowMove> moves = rows.moves;
  const int64_t width = rows.width;
  if (width == 1) {
    for (const RowMove& move : moves)
      array[move.to] = static_cast<T>(combinerOf(move)(array[move.to], updates[move.from]));
    return;
  }
  for (size_t i = 0; i < moves.size(); ++i) {
    if (i + kRowsAhead < moves.size()) {
      prefetchRow(updates + moves[i + kRowsAhead].from, width);
      prefetchRow(array + moves[i + kRowsAhead].to, width);
    }
    const auto combine = combinerOf(moves[i]);
    const T* from = updates + moves[i].from;
    T* to = array + moves[i].to;
#pragma omp simd
    for (int64_t column = 0; column < width; ++column) to[column] = static_cast<T>(combine(to[column], from[column]));
  }
}

template <class T>
void combineRowsOf(ScatterMode mode, const RowMoves& rows) {
  const auto combineBy = [&](auto combine) HWY_ATTR { combineEach<T>(rows, [=](const RowMove&) { return combine; }); };
  if constexpr (std::is_floating_point_v<T>) {
    if (const auto* factors = reinterpret_cast<const T*>(rows.factors)) {
      return combineEach<T>(rows, [=](const RowMove& move) {
        return [factor = factors[move.factor]](T sum, T update) { return sum + (update * factor); };
      });
    }
  }
  switch (mode) {
    case ScatterMode::replace:
      return combineBy([](T, T update) { return update; });
    case ScatterMode::add:
      return combineBy(std::plus{});
    case ScatterMode::mul:
      return combineBy(std::conditional_t<std::is_same_v<T, bool>, std::logical_and<>, std::multiplies<>>{});
    case ScatterMode::max:
      return combineBy(kLarger);
    case ScatterMode::min:
      return combineBy(kSmaller);
  }
}

}  // namespace
}  // namespace dodiff::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace dodiff {

void combineRows(DType dtype, ScatterMode mode, const RowMoves& rows) {
  dispatch<Kinds::any>(dtype, [&]<class T>() {
    // Only the common types are worth compiling for each instruction set. Gradients of extremes count in i32.
    if constexpr (std::is_floating_point_v<T> || std::is_same_v<T, int32_t>) {
      HWY_EXPORT_T(Table, combineRowsOf<T>);
      HWY_DYNAMIC_DISPATCH_T(Table)(mode, rows);
    } else {
      HWY_STATIC_DISPATCH(combineRowsOf<T>)(mode, rows);
    }
  });
}

}  // namespace dodiff
#endif
