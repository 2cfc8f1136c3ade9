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

/// Highway's tag for a whole vector. Types that are narrower than float have as many lanes as float has.
template <class T>
using Tag = hn::Rebind<T, hn::ScalableTag<std::conditional_t<std::is_same_v<T, double>, double, float>>>;
template <class Real>
using VectorOf = hn::Vec<Tag<Real>>;
template <class Real, size_t count>
using VectorsOf = std::array<VectorOf<Real>, count>;

template <class T>
inline constexpr Tag<T> kTag;
template <class Real>
inline constexpr int64_t kLanesOf = hn::MaxLanes(kTag<Real>);
/// The vectors in a row of the GEMM microkernel's tile. Its six rows then fill three quarters of the registers.
inline constexpr int kPanelVectors = HWY_REGISTERS >= 32 ? 4 : 2;
template <class Real>
inline constexpr int64_t kNrOf = kPanelVectors * kLanesOf<Real>;

// For the kernels that exist in f32 only.
using Floats = Tag<float>;
using Vector = VectorOf<float>;
template <int count>
using Vectors = VectorsOf<float, count>;
inline constexpr Floats kFloats;
inline constexpr int64_t kLanes = kLanesOf<float>;
inline constexpr int64_t kNr = kNrOf<float>;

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

template <class Real>
HWY_INLINE VectorOf<Real> splat(Real value) {
  return hn::Set(kTag<Real>, value);
}

/// On NEON, empty braces leave a vector uninitialized.
template <class Real, size_t count>
HWY_INLINE VectorsOf<Real, count> zeros() {
  VectorsOf<Real, count> vectors;
  unrolled<count>([&](int i) DODIFF_INLINE { vectors[i] = hn::Zero(kTag<Real>); });
  return vectors;
}

/// Loads and stores whole vectors.
struct Whole {
  template <class T>
  static HWY_INLINE auto load(const T* from) {
    return hn::LoadU(kTag<T>, from);
  }
  template <class Real>
  static HWY_INLINE void store(VectorOf<Real> value, Real* to) {
    hn::StoreU(value, kTag<Real>, to);
  }
};

/// Loads and stores only the first `count` lanes.
struct Partial {
  template <class T>
  HWY_INLINE auto load(const T* from) const {
    return hn::LoadN(kTag<T>, from, count);
  }
  template <class Real>
  HWY_INLINE void store(VectorOf<Real> value, Real* to) const {
    hn::StoreN(value, kTag<Real>, to, count);
  }

  size_t count;
};

/// Calls `action(first, lanes)` for the vectors that cover [begin, end). Only the last may be `Partial`.
template <class Real>
HWY_INLINE void forEachVector(int64_t begin, int64_t end, const auto& action) {
  for (; begin + kLanesOf<Real> <= end; begin += kLanesOf<Real>) action(begin, Whole{});
  if (begin < end) action(begin, Partial{static_cast<size_t>(end - begin)});
}

/// Lane i of the result is the sum of the lanes of vector i.
template <class Real, size_t count = kLanesOf<Real>>
HWY_INLINE VectorOf<Real> sumEach(const VectorsOf<Real, count>& vectors) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (count > 1) {
    VectorsOf<Real, count / 2> halved;
    unrolled<count / 2>([&](size_t i) DODIFF_INLINE {
      const VectorOf<Real> low = vectors[2 * i];
      const VectorOf<Real> high = vectors[(2 * i) + 1];
      halved[i] = hn::ConcatEven(kTag<Real>, high, low) + hn::ConcatOdd(kTag<Real>, high, low);
    });
    return sumEach<Real, count / 2>(halved);
  }
#endif
  return vectors[0];
}

// These keep a NaN in x. The instructions of x86 return their second operand if either is one.
template <class V>
HWY_INLINE V atLeast(V x, V bound) {
  return HWY_ARCH_X86 ? hn::Max(bound, x) : hn::IfThenElse(hn::Lt(x, bound), bound, x);
}
template <class V>
HWY_INLINE V atMost(V x, V bound) {
  return HWY_ARCH_X86 ? hn::Min(bound, x) : hn::IfThenElse(hn::Gt(x, bound), bound, x);
}

/// Transposes a square with a vector's side.
template <class Real>
HWY_INLINE void transpose(VectorsOf<Real, kLanesOf<Real>>& square) {
#if HWY_TARGET != HWY_SCALAR
  unrolled<std::countr_zero<uint64_t>(kLanesOf<Real>)>([&](int) DODIFF_INLINE {
    const VectorsOf<Real, kLanesOf<Real>> old = square;
    unrolled<kLanesOf<Real> / 2>([&](size_t i) DODIFF_INLINE {
      square[2 * i] = hn::InterleaveWholeLower(kTag<Real>, old[i], old[i + (kLanesOf<Real> / 2)]);
      square[(2 * i) + 1] = hn::InterleaveWholeUpper(kTag<Real>, old[i], old[i + (kLanesOf<Real> / 2)]);
    });
  });
#endif
}

/// Sets `to[c * toStride + r]` to `from[r * fromStride + c]`, for a square with a vector's side.
template <class Real>
HWY_INLINE void copyTransposed(const Real* from, int64_t fromStride, Real* to, int64_t toStride) {
  VectorsOf<Real, kLanesOf<Real>> square;
  unrolled<kLanesOf<Real>>([&](int i) DODIFF_INLINE { square[i] = Whole::load(from + (i * fromStride)); });
  transpose<Real>(square);
  unrolled<kLanesOf<Real>>([&](int i) DODIFF_INLINE { Whole::store(square[i], to + (i * toStride)); });
}

/// A register tile: `rows` rows of a result, with `width` neighbouring vectors each.
template <class Real, int rows, int width, class Lanes = Whole>
struct Tile {
  using Vector = VectorOf<Real>;

  HWY_INLINE void forEach(const auto& action) {
    unrolled<rows * width>([&](int i) DODIFF_INLINE { action(values[i], i / width, i % width * kLanesOf<Real>); });
  }

  /// Applies the post-ops and stores the tile. Its row r begins at `result[starts[r] + column]`.
  HWY_INLINE void store(const PostOps& postOps, Real* result, const int64_t* starts, int64_t column) {
    for (size_t i = 0; const auto [kind, broadcast] : postOps.ops) {
      const Real* operand = postOps.operand<Real>(i++);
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
  HWY_INLINE void storeUpTo(int64_t end, const PostOps& postOps, Real* result, const int64_t* starts, int64_t column) {
    constexpr int64_t kColumns = width * kLanesOf<Real>;
    if (column + kColumns <= end) return store(postOps, result, starts, column);
    std::array<Real, rows * kColumns> spilled;
    forEach([&](Vector& x, int row, int64_t at) DODIFF_INLINE { Whole::store(x, &spilled[(row * kColumns) + at]); });
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t at = 0; column + at < end; at += kLanesOf<Real>) {
        Tile<Real, 1, 1, Partial> piece{{Whole::load(&spilled[(row * kColumns) + at])},
                                        {static_cast<size_t>(std::min(kLanesOf<Real>, end - column - at))}};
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

  VectorsOf<Real, size_t{rows} * width> values;
  [[no_unique_address]] Lanes lanes;
};

}  // namespace dodiff::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
