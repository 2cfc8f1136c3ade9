// Matrices of vectors, in which each lane holds another matrix of a batch. Highway includes this once for each
// instruction set.
#if defined(DODIFF_DENSE_LANES_H) == defined(HWY_TARGET_TOGGLE)
#ifdef DODIFF_DENSE_LANES_H
#undef DODIFF_DENSE_LANES_H
#else
#define DODIFF_DENSE_LANES_H
#endif

#include "ops/linalg/dense/small.h"
#include "ops/linalg/dense/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace dodiff::dense::HWY_NAMESPACE {

template <class T>
using Mask = hn::Mask<hn::ScalableTag<T>>;
template <class T>
using Lanes = Matrix<Vector<T>>;

/// Row-major `Lanes` with their own memory. As with any `Matrix`, a const one has elements that can change.
template <class T, int64_t capacity = kMostSmallSize * kMostSmallSize>
class Interleaved : public Lanes<T> {
 public:
  HWY_INLINE Interleaved(int64_t rows, int64_t columns) : Lanes<T>{elements_, rows, columns, columns, 1} {}
  Interleaved(const Interleaved&) = delete;
  Interleaved& operator=(const Interleaved&) = delete;

  /// The matrices from `first` on. Lanes past the last one repeat it.
  HWY_NOINLINE Interleaved(const Stack<T>& stack, int64_t first) : Interleaved(stack.rows, stack.columns) {
    const int64_t size = this->size();
    if (first + 1 == stack.count) {
      const T* const only = stack[first].data;
      for (int64_t i = 0; i < size; ++i) elements_[i] = splat(only[i]);
      return;
    }
    std::array<const T*, kLanes<T>> matrices;
    for (int64_t lane = 0; lane < kLanes<T>; ++lane)
      matrices[lane] = stack[std::min(first + lane, stack.count - 1)].data;
    for (int64_t at = 0; at < size; at += kLanes<T>) {
      Square<T> square;
      DODIFF_UNROLLED for (int64_t lane = 0; lane < kLanes<T>; ++lane) square[lane] =
          load(matrices[lane] + at, size - at);
      transpose<T>(square);
      DODIFF_UNROLLED for (int64_t i = 0; i < kLanes<T>; ++i) elements_[at + i] = square[i];
    }
  }

  /// Stores the lanes that the stack has matrices for.
  HWY_NOINLINE void storeTo(const Stack<T>& stack, int64_t first) const {
    const int64_t size = this->size();
    const int64_t count = stack.count - first;
    T* const matrices = stack[first].data;
    if (count == 1) {
      for (int64_t i = 0; i < size; ++i) matrices[i] = hn::GetLane(elements_[i]);
      return;
    }
    for (int64_t at = 0; at < size; at += kLanes<T>) {
      Square<T> square;
      DODIFF_UNROLLED for (int64_t i = 0; i < kLanes<T>; ++i) square[i] = elements_[std::min(at + i, size - 1)];
      transpose<T>(square);
      DODIFF_UNROLLED for (int64_t lane = 0; lane < kLanes<T>; ++lane) {
        if (lane < count) store(square[lane], matrices + (lane * size) + at, size - at);
      }
    }
  }

  HWY_INLINE void setNan(Mask<T> lanes) const {
    if (hn::AllFalse(kTag<T>, lanes)) return;
    for (int64_t i = 0; i < this->size(); ++i) elements_[i] = hn::IfThenElse(lanes, splat(kNan<T>), elements_[i]);
  }

 private:
  mutable Vector<T> elements_[capacity];  // NOLINT(modernize-avoid-c-arrays): the base class points at it.
};

/// One number for each row or column.
template <class T>
using InterleavedVector = Interleaved<T, kMostSmallSize>;

template <class T>
HWY_NOINLINE void swapWhere(Mask<T> lanes, const Lanes<T> a, int64_t row, int64_t other) {
  for (int64_t i = 0; i < a.columns; ++i) {
    const Vector<T> kept = a(row, i);
    a(row, i) = hn::IfThenElse(lanes, a(other, i), kept);
    a(other, i) = hn::IfThenElse(lanes, kept, a(other, i));
  }
}

template <class T>
HWY_NOINLINE void multiply(const Lanes<T> a, Vector<T> factor) {
  for (int64_t j = 0; j < a.columns; ++j) {
    for (int64_t i = 0; i < a.rows; ++i) a(i, j) *= factor;
  }
}

template <class T>
HWY_INLINE Mask<T> isNotFinite(const Lanes<T> a) {
  Mask<T> isFinite = hn::IsFinite(a(0));
  for (int64_t i = 1; i < a.size(); ++i) isFinite = hn::And(isFinite, hn::IsFinite(a.data[i]));
  return hn::Not(isFinite);
}

/// Replaces a matrix with the mean of it and its transpose.
template <class T>
HWY_INLINE void symmetrize(const Lanes<T> a) {
  const Vector<T> half = splat<T>(0.5);
  for (int64_t i = 0; i < a.rows; ++i) {
    for (int64_t j = 0; j < i; ++j) a(i, j) = a(j, i) = hn::MulAdd(half, a(i, j), half * a(j, i));
  }
}

}  // namespace dodiff::dense::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
