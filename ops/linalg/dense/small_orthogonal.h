// The factorizations of small.h that have orthogonal factors: by Householder's reflections and Jacobi's rotations.
// Highway includes this once for each instruction set.
#if defined(DODIFF_DENSE_SMALL_ORTHOGONAL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef DODIFF_DENSE_SMALL_ORTHOGONAL_H
#undef DODIFF_DENSE_SMALL_ORTHOGONAL_H
#else
#define DODIFF_DENSE_SMALL_ORTHOGONAL_H
#endif

#include "ops/linalg/dense/lanes.h"

HWY_BEFORE_NAMESPACE();
namespace dodiff::dense::HWY_NAMESPACE {

/// Jacobi's methods converge quadratically, and need about 3 sweeps for 3 columns and 8 for 16.
inline constexpr int kMostSweeps = 40;

/// The power of 2 at or below the largest magnitude. Dividing by it is exact, and keeps squares within the range.
template <class T>
HWY_NOINLINE Vector<T> scaleOf(const Lanes<T> a) {
  Vector<T> largest = splat(std::numeric_limits<T>::min());
  for (int64_t j = 0; j < a.columns; ++j) {
    for (int64_t i = 0; i < a.rows; ++i) largest = hn::Max(largest, hn::Abs(a(i, j)));
  }
  return hn::And(largest, splat(std::numeric_limits<T>::infinity()));
}

template <class T>
HWY_NOINLINE void setIdentity(const Lanes<T> a) {
  for (int64_t i = 0; i < a.rows; ++i) {
    for (int64_t j = 0; j < a.columns; ++j) a(i, j) = splat<T>(i == j ? 1 : 0);
  }
}

template <class T>
HWY_INLINE Vector<T> signWhere(Mask<T> isNegative) {
  return hn::IfThenElse(isNegative, splat<T>(-1), splat<T>(1));
}

/// The sign that makes a vector's element of the largest magnitude positive.
template <class T>
HWY_INLINE Vector<T> signOfLargest(const Lanes<T> x) {
  Vector<T> most = x(0);
  Vector<T> least = x(0);
  for (int64_t i = 1; i < x.rows; ++i) {
    most = hn::Max(most, x(i));
    least = hn::Min(least, x(i));
  }
  return signWhere<T>(most < hn::Neg(least));
}

/// Multiplies a by I - tau v v^T. The first element of v counts as 1.
template <class T>
HWY_NOINLINE void reflect(const Lanes<T> v, Vector<T> tau, const Lanes<T> a) {
  for (int64_t j = 0; j < a.columns; ++j) {
    Vector<T> along = a(0, j);
    for (int64_t i = 1; i < a.rows; ++i) along = hn::MulAdd(v(i), a(i, j), along);
    along *= tau;
    a(0, j) -= along;
    for (int64_t i = 1; i < a.rows; ++i) a(i, j) = hn::NegMulAdd(along, v(i), a(i, j));
  }
}

/// Overwrites x with the v that reflects it onto its first axis, and its first element with what it becomes there.
/// Returns tau.
template <class T>
HWY_INLINE Vector<T> turnIntoReflection(const Lanes<T> x) {
  const Vector<T> scale = scaleOf<T>(x);
  const Vector<T> inverse = splat<T>(1) / scale;
  const Vector<T> head = x(0) * inverse;
  Vector<T> tail = splat<T>(0);
  for (int64_t i = 1; i < x.rows; ++i) {
    x(i) *= inverse;
    tail = hn::MulAdd(x(i), x(i), tail);
  }
  const Mask<T> isOnAxis = tail == splat<T>(0);
  const Vector<T> norm = hn::CopySign(hn::Sqrt(hn::MulAdd(head, head, tail)), head);
  multiply<T>(x.rowRange(1, x.rows), hn::IfThenZeroElse(isOnAxis, splat<T>(1) / (head + norm)));
  x(0) = hn::IfThenElse(isOnAxis, x(0), hn::Neg(norm) * scale);
  return hn::IfThenZeroElse(isOnAxis, (head + norm) / norm);
}

/// Leaves R in the upper triangle of a, with no negative number on its diagonal, and zeros below it.
template <class T>
HWY_NOINLINE void factorOrthogonally(const Lanes<T> a, const Lanes<T> q) {
  const InterleavedVector<T> taus(q.columns, 1);
  for (int64_t j = 0; j < q.columns; ++j) {
    const Lanes<T> rest = a.block(j, j, a.rows - j, a.columns - j);
    taus(j) = turnIntoReflection<T>(rest.column(0));
    reflect<T>(rest.column(0), taus(j), rest.columnRange(1, rest.columns));
  }
  setIdentity<T>(q);
  for (int64_t j = q.columns - 1; j >= 0; --j) {
    q(j, j) = signWhere<T>(a(j, j) < splat<T>(0));
    multiply<T>(a.block(j, j, 1, a.columns - j), q(j, j));
    reflect<T>(a.block(j, j, a.rows - j, 1), taus(j), q.block(j, j, q.rows - j, q.columns - j));
    for (int64_t i = j + 1; i < a.rows; ++i) a(i, j) = splat<T>(0);
  }
}

template <class T>
void qr(const Stack<T>& matrices, const Stack<T>& bases, const Stack<T>& triangles) {
  for (int64_t first = 0; first < matrices.count; first += kLanes<T>) {
    Interleaved<T> a(matrices, first);
    const Interleaved<T> q(bases.rows, bases.columns);
    factorOrthogonally<T>(a, q);
    q.storeTo(bases, first);
    a.rows = triangles.rows;
    a.storeTo(triangles, first);
  }
}

/// The smaller rotation that makes the symmetric matrix [pp, pq; pq, qq] diagonal. It leaves other lanes than `lanes`
/// exactly as they are.
template <class T>
struct Rotation {
  HWY_INLINE Rotation(Mask<T> lanes, Vector<T> pp, Vector<T> pq, Vector<T> qq) : lanes(lanes) {
    const Vector<T> gap = qq - pp;
    const Vector<T> twice = pq + pq;
    const Vector<T> root = hn::Sqrt(hn::MulAdd(gap, gap, twice * twice));
    tangent = twice / (gap + hn::CopySign(root, gap));
    cosine = splat<T>(1) / hn::Sqrt(hn::MulAdd(tangent, tangent, splat<T>(1)));
    sine = cosine * tangent;
  }

  HWY_INLINE void applyToColumns(const Lanes<T> a, int64_t p, int64_t q) const {
    for (int64_t i = 0; i < a.rows; ++i) {
      const Vector<T> x = a(i, p);
      const Vector<T> y = a(i, q);
      a(i, p) = hn::IfThenElse(lanes, hn::NegMulAdd(sine, y, cosine * x), x);
      a(i, q) = hn::IfThenElse(lanes, hn::MulAdd(sine, x, cosine * y), y);
    }
  }

  Mask<T> lanes;
  Vector<T> tangent;
  Vector<T> cosine;
  Vector<T> sine;
};

/// Rotates pairs of columns of a and v until `rotate(a, v, p, q)` finds nothing to do.
template <class T, bool (*rotate)(Lanes<T>, Lanes<T>, int64_t, int64_t)>
HWY_INLINE void sweep(const Lanes<T> a, const Lanes<T> v) {
  setIdentity<T>(v);
  const int64_t n = a.columns;
  bool hasRotated = true;
  for (int round = 0; round < kMostSweeps && hasRotated; ++round) {
    hasRotated = false;
    // The pairs with one sum share no column, so the processor can overlap their square roots and divisions.
    for (int64_t sum = 1; sum <= (2 * n) - 3; ++sum) {
      for (int64_t p = std::max<int64_t>(sum - n + 1, 0); 2 * p < sum; ++p) hasRotated |= rotate(a, v, p, sum - p);
    }
  }
}

/// Makes two columns orthogonal. One that is far below the rounding of the largest is left alone.
template <class T>
HWY_INLINE bool rotateOneSide(const Lanes<T> a, const Lanes<T> v, int64_t p, int64_t q) {
  Vector<T> pp = splat<T>(0);
  Vector<T> pq = pp;
  Vector<T> qq = pp;
  for (int64_t i = 0; i < a.rows; ++i) {
    pp = hn::MulAdd(a(i, p), a(i, p), pp);
    pq = hn::MulAdd(a(i, p), a(i, q), pq);
    qq = hn::MulAdd(a(i, q), a(i, q), qq);
  }
  constexpr T kSquare = kEpsilon<T> * kEpsilon<T>;
  const Mask<T> lanes = hn::And(pq * pq > splat(4 * kSquare) * pp * qq, hn::Min(pp, qq) > splat(kSquare / 1024));
  if (hn::AllFalse(kTag<T>, lanes)) return false;
  const Rotation<T> rotation(lanes, pp, pq, qq);
  rotation.applyToColumns(a, p, q);
  rotation.applyToColumns(v, p, q);
  return true;
}

/// Makes an element of a symmetric matrix 0.
template <class T>
HWY_INLINE bool rotateBothSides(const Lanes<T> a, const Lanes<T> v, int64_t p, int64_t q) {
  const Vector<T> pp = a(p, p);
  const Vector<T> pq = a(p, q);
  const Vector<T> qq = a(q, q);
  constexpr T kSquare = kEpsilon<T> * kEpsilon<T>;
  const Mask<T> lanes = pq * pq > hn::MulAdd(splat(kSquare / 4), hn::Abs(pp * qq), splat(kSquare * kSquare));
  if (hn::AllFalse(kTag<T>, lanes)) return false;
  const Rotation<T> rotation(lanes, pp, pq, qq);
  rotation.applyToColumns(a, p, q);
  rotation.applyToColumns(v, p, q);
  a(p, p) = hn::IfThenElse(lanes, hn::NegMulAdd(rotation.tangent, pq, pp), pp);
  a(q, q) = hn::IfThenElse(lanes, hn::MulAdd(rotation.tangent, pq, qq), qq);
  a(p, q) = a(q, p) = hn::IfThenZeroElse(lanes, pq);
  for (int64_t i = 0; i < a.rows; ++i) {
    a(p, i) = a(i, p);
    a(q, i) = a(i, q);
  }
  return true;
}

/// Sorts the keys from the largest to the smallest, and the columns of both matrices with them.
template <class T>
HWY_NOINLINE void sortColumns(const Lanes<T> keys, const Lanes<T> a, const Lanes<T> b) {
  for (int64_t p = 0; p < keys.rows; ++p) {
    for (int64_t q = p + 1; q < keys.rows; ++q) {
      const Mask<T> lanes = keys(q) > keys(p);
      if (hn::AllFalse(kTag<T>, lanes)) continue;
      swapWhere<T>(lanes, keys, p, q);
      swapWhere<T>(lanes, a.transposed(), p, q);
      swapWhere<T>(lanes, b.transposed(), p, q);
    }
  }
}

/// The one-sided method leaves u diag(s) in a. QR takes these apart, and completes u where a lacks rank.
template <class T>
HWY_NOINLINE void factorTall(const Lanes<T> a, const Lanes<T> u, const Lanes<T> s, const Lanes<T> v) {
  const Vector<T> scale = scaleOf<T>(a);
  multiply<T>(a, splat<T>(1) / scale);
  sweep<T, rotateOneSide<T>>(a, v);
  for (int64_t j = 0; j < a.columns; ++j) s(j) = scaleOf<T>(a.column(j));
  sortColumns<T>(s, a, v);
  factorOrthogonally<T>(a, u);
  for (int64_t j = 0; j < a.columns; ++j) s(j) = hn::Abs(a(j, j)) * scale;
  sortColumns<T>(s, u, v);
}

template <class T>
void svd(const Stack<T>& matrices, const Stack<T>& left, const Stack<T>& values, const Stack<T>& right) {
  for (int64_t first = 0; first < matrices.count; first += kLanes<T>) {
    const Interleaved<T> a(matrices, first);
    const Interleaved<T> u(left.rows, left.columns);
    const InterleavedVector<T> s(values.rows, 1);
    const Interleaved<T> v(right.rows, right.columns);
    const Mask<T> isInvalid = isNotFinite<T>(a);
    a.rows >= a.columns ? factorTall<T>(a, u, s, v) : factorTall<T>(a.transposed(), v, s, u);
    for (int64_t j = 0; j < s.rows; ++j) {
      const Vector<T> sign = signOfLargest<T>(u.column(j));
      multiply<T>(u.column(j), sign);
      multiply<T>(v.column(j), sign);
    }
    u.setNan(isInvalid);
    s.setNan(isInvalid);
    v.setNan(isInvalid);
    u.storeTo(left, first);
    s.storeTo(values, first);
    v.storeTo(right, first);
  }
}

template <class T>
void eigh(const Stack<T>& matrices, const Stack<T>& values, const Stack<T>& vectors) {
  for (int64_t first = 0; first < matrices.count; first += kLanes<T>) {
    const Interleaved<T> a(matrices, first);
    const InterleavedVector<T> w(a.rows, 1);
    const Interleaved<T> v(a.rows, a.rows);
    const Mask<T> isInvalid = isNotFinite<T>(a);
    symmetrize<T>(a);
    const Vector<T> scale = scaleOf<T>(a);
    multiply<T>(a, splat<T>(1) / scale);
    sweep<T, rotateBothSides<T>>(a, v);
    for (int64_t j = 0; j < a.rows; ++j) w(j) = hn::Neg(a(j, j));
    sortColumns<T>(w, v, v.rowRange(0, 0));
    multiply<T>(w, hn::Neg(scale));
    for (int64_t j = 0; j < a.rows; ++j) multiply<T>(v.column(j), signOfLargest<T>(v.column(j)));
    w.setNan(isInvalid);
    v.setNan(isInvalid);
    w.storeTo(values, first);
    v.storeTo(vectors, first);
  }
}

}  // namespace dodiff::dense::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
