// The triangular factors and solvers of small.h. Highway includes this once for each instruction set.
#if defined(DODIFF_DENSE_SMALL_ELIMINATION_H) == defined(HWY_TARGET_TOGGLE)
#ifdef DODIFF_DENSE_SMALL_ELIMINATION_H
#undef DODIFF_DENSE_SMALL_ELIMINATION_H
#else
#define DODIFF_DENSE_SMALL_ELIMINATION_H
#endif

#include "ops/linalg/dense/lanes.h"

HWY_BEFORE_NAMESPACE();
namespace dodiff::dense::HWY_NAMESPACE {

/// Returns the lanes that are positive definite.
template <class T>
HWY_INLINE Mask<T> factorSymmetric(const Lanes<T> a) {
  Mask<T> isPositive = hn::FirstN(kTag<T>, kLanes<T>);
  for (int64_t j = 0; j < a.rows; ++j) {
    isPositive = hn::And(isPositive, a(j, j) > splat<T>(0));
    const Vector<T> root = a(j, j) = hn::Sqrt(a(j, j));
    for (int64_t i = j + 1; i < a.rows; ++i) {
      const Vector<T> factor = a(i, j) /= root;
      a(j, i) = splat<T>(0);
      for (int64_t k = j + 1; k <= i; ++k) a(i, k) = hn::NegMulAdd(factor, a(k, j), a(i, k));
    }
  }
  return isPositive;
}

template <class T>
void cholesky(const Stack<T>& matrices, const Stack<T>& lower) {
  for (int64_t first = 0; first < matrices.count; first += kLanes<T>) {
    const Interleaved<T> a(matrices, first);
    symmetrize<T>(a);
    a.setNan(hn::Not(factorSymmetric<T>(a)));
    a.storeTo(lower, first);
  }
}

template <class T>
HWY_INLINE void reverseFactorization(const Lanes<T> lower, const Lanes<T> g) {
  for (int64_t j = g.rows - 1; j >= 0; --j) {
    for (int64_t i = g.rows - 1; i >= j; --i) {
      Vector<T> rest = g(i, j) * splat<T>(0.5);
      for (int64_t k = j + 1; k < g.rows; ++k) rest = hn::NegMulAdd(g(i, k), lower(k, j), rest);
      g(i, j) = g(j, i) = rest / lower(j, j);
    }
  }
}

template <class T>
void choleskyBackward(const Stack<T>& factors, const Stack<T>& gradients, const Stack<T>& results) {
  for (int64_t first = 0; first < factors.count; first += kLanes<T>) {
    const Interleaved<T> lower(factors, first);
    const Interleaved<T> g(gradients, first);
    reverseFactorization<T>(lower, g);
    g.storeTo(results, first);
  }
}

template <class T>
HWY_INLINE void movePivotUp(const Lanes<T> a, const Lanes<T> rows, int64_t j) {
  Vector<T> largest = hn::Abs(a(j, j));
  Vector<T> pivot = splat<T>(j);
  for (int64_t i = j + 1; i < a.rows; ++i) {
    const Mask<T> isLarger = hn::Abs(a(i, j)) > largest;
    largest = hn::IfThenElse(isLarger, hn::Abs(a(i, j)), largest);
    pivot = hn::IfThenElse(isLarger, splat<T>(i), pivot);
  }
  for (int64_t i = j + 1; i < a.rows; ++i) {
    const Mask<T> isPivot = pivot == splat<T>(i);
    if (hn::AllFalse(kTag<T>, isPivot)) continue;
    swapWhere<T>(isPivot, a, j, i);
    swapWhere<T>(isPivot, rows, j, i);
  }
}

template <class T>
HWY_INLINE void factorWithPivots(const Lanes<T> a, const Lanes<T> rows) {
  for (int64_t i = 0; i < a.rows; ++i) rows(i) = splat<T>(i);
  for (int64_t j = 0; j + 1 < a.rows; ++j) {
    movePivotUp<T>(a, rows, j);
    const Vector<T> divisor = hn::IfThenElse(a(j, j) == splat<T>(0), splat<T>(1), a(j, j));
    for (int64_t i = j + 1; i < a.rows; ++i) {
      const Vector<T> factor = a(i, j) /= divisor;
      for (int64_t k = j + 1; k < a.rows; ++k) a(i, k) = hn::NegMulAdd(factor, a(j, k), a(i, k));
    }
  }
}

template <class T>
void lu(const Stack<T>& matrices, const Stack<T>& factors, const Stack<int64_t>& rows) {
  for (int64_t first = 0; first < matrices.count; first += kLanes<T>) {
    const Interleaved<T> a(matrices, first);
    const InterleavedVector<T> order(a.rows, 1);
    factorWithPivots<T>(a, order);
    a.storeTo(factors, first);
    std::array<T, kMostSmallSize * kLanes<T>> numbers;
    const int64_t count = std::min(kLanes<T>, matrices.count - first);
    order.storeTo({numbers.data(), count, a.rows, 1}, 0);
    std::copy_n(numbers.data(), count * a.rows, rows[first].data);
  }
}

/// Overwrites x with the solution. Returns the lanes that have a 0 on the diagonal.
template <class T>
HWY_NOINLINE Mask<T> substitute(const Lanes<T> a, Triangular form, const Lanes<T> x) {
  Mask<T> isSingular = hn::MaskFalse(kTag<T>);
  for (int64_t step = 0; step < a.rows; ++step) {
    const int64_t i = form.isLower ? step : a.rows - 1 - step;
    const int64_t begin = form.isLower ? 0 : i + 1;
    isSingular = hn::Or(isSingular, a(i, i) == splat<T>(0));
    for (int64_t column = 0; column < x.columns; ++column) {
      Vector<T> rest = x(i, column);
      for (int64_t k = begin; k < begin + step; ++k) rest = hn::NegMulAdd(a(i, k), x(k, column), rest);
      x(i, column) = form.hasUnitDiagonal ? rest : rest / a(i, i);
    }
  }
  return isSingular;
}

template <class T>
void triangularSolve(const Stack<T>& matrices, Triangular form, Transposed transposed, const Stack<T>& b,
                     const Stack<T>& solutions) {
  for (int64_t first = 0; first < matrices.count; first += kLanes<T>) {
    const Interleaved<T> a(matrices, first);
    const Interleaved<T> x(b, first);
    x.setNan(transposed == Transposed::no ? substitute<T>(a, form, x)
                                          : substitute<T>(a.transposed(), form.transposed(), x));
    x.storeTo(solutions, first);
  }
}

/// Row i of `to` gets row `rows[i]` of `from`, or the other way around.
template <class T>
HWY_INLINE void permuteRows(const Stack<T>& from, const Stack<int64_t>& rows, Transposed transposed,
                            const Stack<T>& to) {
  for (int64_t item = 0; item < from.count; ++item) {
    const T* const source = from[item].data;
    const int64_t* const order = rows[item].data;
    T* const target = to[item].data;
    for (int64_t i = 0; i < from.rows; ++i) {
      const auto [sourceRow, targetRow] =
          transposed == Transposed::no ? std::pair(order[i], i) : std::pair(i, order[i]);
      for (int64_t at = 0; at < from.columns; at += kLanes<T>) {
        const int64_t count = from.columns - at;
        store(load(source + (sourceRow * from.columns) + at, count), target + (targetRow * from.columns) + at, count);
      }
    }
  }
}

template <class T>
void luSolve(const Stack<T>& factors, const Stack<int64_t>& rows, Transposed transposed, const Stack<T>& b,
             const Stack<T>& solutions) {
  std::array<T, kMostSmallSize * kMostSmallSize * kLanes<T>> memory;
  for (int64_t first = 0; first < factors.count; first += kLanes<T>) {
    const int64_t end = std::min(first + kLanes<T>, factors.count);
    const Stack<T> permuted{memory.data(), end - first, b.rows, b.columns};
    const Interleaved<T> a(factors, first);
    if (transposed == Transposed::no) {
      permuteRows(b.range(first, end), rows.range(first, end), transposed, permuted);
      const Interleaved<T> x(permuted, 0);
      substitute<T>(a, kUnitLower, x);
      x.setNan(substitute<T>(a, kUpper, x));
      x.storeTo(solutions, first);
    } else {
      const Interleaved<T> x(b, first);
      substitute<T>(a.transposed(), kUpper.transposed(), x);
      x.setNan(substitute<T>(a.transposed(), kUnitLower.transposed(), x));
      x.storeTo(permuted, 0);
      permuteRows(permuted, rows.range(first, end), transposed, solutions.range(first, end));
    }
  }
}

}  // namespace dodiff::dense::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
