// What the vector code of all kernels shares. Highway includes it once for each instruction set.
#if defined(DODIFF_SIMD_VECTORS_H) == defined(HWY_TARGET_TOGGLE)
#ifdef DODIFF_SIMD_VECTORS_H
#undef DODIFF_SIMD_VECTORS_H
#else
#define DODIFF_SIMD_VECTORS_H
#endif

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <utility>

#include <hwy/highway.h>

#include "runtime/epilogue/post_op.h"

HWY_BEFORE_NAMESPACE();
namespace dodiff::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
template <int count>
using Vectors = std::array<Vector, count>;

inline constexpr Floats kFloats;
inline constexpr int64_t kLanes = hn::MaxLanes(kFloats);
/// The vectors in a row of the GEMM microkernel's tile. Its six rows then fill three quarters of the registers.
inline constexpr int kPanelVectors = HWY_REGISTERS >= 32 ? 4 : 2;
inline constexpr int64_t kNr = kPanelVectors * kLanes;

/// Calls `action(i)` for each i below `count` without a loop, so that arrays of vectors can stay in registers.
template <int... indices>
HWY_INLINE void unrolled(const auto& action, std::integer_sequence<int, indices...>) {
  (action(indices), ...);
}
template <int count>
HWY_INLINE void unrolled(const auto& action) {
  unrolled(action, std::make_integer_sequence<int, count>());
}
#define DODIFF_INLINE HWY_ATTR __attribute__((always_inline))

HWY_INLINE Vector splat(float value) { return hn::Set(kFloats, value); }

/// Loads and stores whole vectors.
struct Whole {
  template <class T>
  static HWY_INLINE auto load(const T* from) {
    return hn::LoadU(hn::Rebind<T, Floats>(), from);
  }
  static HWY_INLINE void store(Vector value, float* to) { hn::StoreU(value, kFloats, to); }
};

/// Loads and stores only the first `count` lanes.
struct Partial {
  template <class T>
  HWY_INLINE auto load(const T* from) const {
    return hn::LoadN(hn::Rebind<T, Floats>(), from, count);
  }
  HWY_INLINE void store(Vector value, float* to) const { hn::StoreN(value, kFloats, to, count); }

  size_t count;
};

// These keep a NaN in x. The instructions of x86 return their second operand if either is one.
HWY_INLINE Vector atLeast(Vector x, Vector bound) {
  return HWY_ARCH_X86 ? hn::Max(bound, x) : hn::IfThenElse(hn::Lt(x, bound), bound, x);
}
HWY_INLINE Vector atMost(Vector x, Vector bound) {
  return HWY_ARCH_X86 ? hn::Min(bound, x) : hn::IfThenElse(hn::Gt(x, bound), bound, x);
}

/// Transposes a square of floats.
HWY_INLINE void transpose(Vectors<kLanes>& square) {
#if HWY_TARGET != HWY_SCALAR
  unrolled<std::countr_zero<uint64_t>(kLanes)>([&](int) DODIFF_INLINE {
    const Vectors<kLanes> old = square;
    unrolled<kLanes / 2>([&](size_t i) DODIFF_INLINE {
      square[2 * i] = hn::InterleaveWholeLower(kFloats, old[i], old[i + (kLanes / 2)]);
      square[(2 * i) + 1] = hn::InterleaveWholeUpper(kFloats, old[i], old[i + (kLanes / 2)]);
    });
  });
#endif
}

/// Sets `to[c * toStride + r]` to `from[r * fromStride + c]`, for a square with a vector's side.
HWY_INLINE void copyTransposed(const float* from, int64_t fromStride, float* to, int64_t toStride) {
  Vectors<kLanes> square;
  unrolled<kLanes>([&](int i) DODIFF_INLINE { square[i] = Whole::load(from + (i * fromStride)); });
  transpose(square);
  unrolled<kLanes>([&](int i) DODIFF_INLINE { Whole::store(square[i], to + (i * toStride)); });
}

/// A register tile: `rows` rows of a result, with `width` neighbouring vectors each.
template <int rows, int width, class Lanes = Whole>
struct Tile {
  HWY_INLINE void forEach(const auto& action) {
    unrolled<rows * width>([&](int i) DODIFF_INLINE { action(values[i], i / width, i % width * kLanes); });
  }

  /// Applies the post-ops and stores the tile. Its row r begins at `result[starts[r] + column]`.
  HWY_INLINE void store(const PostOps& postOps, float* result, const int64_t* starts, int64_t column) {
    for (size_t i = 0; const auto [kind, broadcast] : postOps.ops) {
      const float* operand = postOps.operand(i++);
      if (broadcast == PostOp::Broadcast::scalar) {
        applyScalar(kind, splat(*operand));
        continue;
      }
      static constexpr std::array<int64_t, rows> kSameRow{};
      const int64_t* rowStarts = broadcast == PostOp::Broadcast::perColumn ? kSameRow.data() : starts;
      operand += column;
      applyArithmetic(kind,
                      [&](int row, int64_t at) DODIFF_INLINE { return lanes.load(operand + rowStarts[row] + at); });
    }
    forEach([&](Vector& x, int row, int64_t at) DODIFF_INLINE { lanes.store(x, result + starts[row] + column + at); });
  }

  /// The same for the columns before `end`, where the tile may reach beyond that.
  HWY_INLINE void storeUpTo(int64_t end, const PostOps& postOps, float* result, const int64_t* starts, int64_t column) {
    constexpr int64_t kColumns = width * kLanes;
    if (column + kColumns <= end) return store(postOps, result, starts, column);
    std::array<float, rows * kColumns> spilled;
    forEach([&](Vector& x, int row, int64_t at) DODIFF_INLINE { Whole::store(x, &spilled[(row * kColumns) + at]); });
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t at = 0; column + at < end; at += kLanes) {
        Tile<1, 1, Partial> piece{{Whole::load(&spilled[(row * kColumns) + at])},
                                  {static_cast<size_t>(std::min(kLanes, end - column - at))}};
        piece.store(postOps, result, starts + row, column + at);
      }
    }
  }

  /// Sets each x to `operation(x, operand(row, column))`.
  HWY_INLINE void combine(const auto& operand, const auto& operation) {
    // Without it the compiler loads the whole operand before it branches, which takes more registers than there are.
    std::atomic_signal_fence(std::memory_order_seq_cst);
    forEach([&](Vector& x, int row, int64_t at) DODIFF_INLINE { x = operation(x, operand(row, at)); });
  }

  HWY_INLINE void applyArithmetic(PostOp::Kind kind, const auto& operand) {
    if (kind == PostOp::Kind::add) return combine(operand, [](Vector x, Vector y) DODIFF_INLINE { return x + y; });
    if (kind == PostOp::Kind::mul) return combine(operand, [](Vector x, Vector y) DODIFF_INLINE { return x * y; });
    combine(operand, [](Vector x, Vector y) DODIFF_INLINE { return x - y; });
  }

  HWY_INLINE void applyScalar(PostOp::Kind kind, Vector value) {
    const auto operand = [value](int, int64_t) DODIFF_INLINE { return value; };
    if (kind == PostOp::Kind::max)
      return combine(operand, [](Vector x, Vector y) DODIFF_INLINE { return atLeast(x, y); });
    if (kind == PostOp::Kind::min)
      return combine(operand, [](Vector x, Vector y) DODIFF_INLINE { return atMost(x, y); });
    if (kind == PostOp::Kind::div) return combine(operand, [](Vector x, Vector y) DODIFF_INLINE { return x / y; });
    applyArithmetic(kind, operand);
  }

  Vectors<rows * width> values;
  [[no_unique_address]] Lanes lanes;
};

}  // namespace dodiff::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
