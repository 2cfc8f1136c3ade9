// What the vector code of this folder shares. Highway includes it once for each instruction set.
#if defined(DODIFF_DENSE_VECTORS_H) == defined(HWY_TARGET_TOGGLE)
#ifdef DODIFF_DENSE_VECTORS_H
#undef DODIFF_DENSE_VECTORS_H
#else
#define DODIFF_DENSE_VECTORS_H
#endif

#include <algorithm>
#include <array>

#include <hwy/highway.h>

#include "ops/linalg/dense/matrix.h"

HWY_BEFORE_NAMESPACE();
namespace dodiff::dense::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
inline constexpr hn::ScalableTag<T> kTag;
template <class T>
inline constexpr int64_t kLanes = hn::MaxLanes(kTag<T>);
template <class T>
using Vector = hn::Vec<hn::ScalableTag<T>>;
template <class T>
using Square = std::array<Vector<T>, kLanes<T>>;

/// For loops over arrays of vectors, which then stay in registers.
#define DODIFF_UNROLLED _Pragma("GCC unroll 16")

template <class T>
HWY_INLINE Vector<T> splat(T value) {
  return hn::Set(kTag<T>, value);
}

/// Up to `count` elements, which is not negative. Any further lanes are 0.
template <class T>
HWY_INLINE Vector<T> load(const T* from, int64_t count = kLanes<T>) {
  return count >= kLanes<T> ? hn::LoadU(kTag<T>, from) : hn::LoadN(kTag<T>, from, count);
}

template <class T>
HWY_INLINE void store(Vector<T> value, T* to, int64_t count = kLanes<T>) {
  if (count >= kLanes<T>) return hn::StoreU(value, kTag<T>, to);
  hn::StoreN(value, kTag<T>, to, count);
}

template <class T>
HWY_INLINE void transpose([[maybe_unused]] Square<T>& square) {
#if HWY_TARGET != HWY_SCALAR
  constexpr int64_t kHalf = kLanes<T> / 2;
  DODIFF_UNROLLED for (int64_t round = 1; round <= kHalf; round *= 2) {
    const Square<T> old = square;
    DODIFF_UNROLLED for (int64_t i = 0; i < kHalf; ++i) {
      square[2 * i] = hn::InterleaveWholeLower(kTag<T>, old[i], old[i + kHalf]);
      square[(2 * i) + 1] = hn::InterleaveWholeUpper(kTag<T>, old[i], old[i + kHalf]);
    }
  }
#endif
}

}  // namespace dodiff::dense::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
