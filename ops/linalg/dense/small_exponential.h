// The matrix exponential of small.h, with the steps that exponential.cpp explains. Highway includes this once for each
// instruction set.
#if defined(DODIFF_DENSE_SMALL_EXPONENTIAL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef DODIFF_DENSE_SMALL_EXPONENTIAL_H
#undef DODIFF_DENSE_SMALL_EXPONENTIAL_H
#else
#define DODIFF_DENSE_SMALL_EXPONENTIAL_H
#endif

#include "ops/linalg/dense/exponential.h"
#include "ops/linalg/dense/lanes.h"

HWY_BEFORE_NAMESPACE();
namespace dodiff::dense::HWY_NAMESPACE {

/// The rows of a matrix's value, which those of its derivative may follow.
template <class T>
using Jet = Interleaved<T, 2 * kMostSmallExponential * kMostSmallExponential>;

/// c += a b, with the product rule.
template <class T>
HWY_NOINLINE void addProductOfJets(const Lanes<T> a, const Lanes<T> b, const Lanes<T> c) {
  const int64_t n = a.columns;
  for (int64_t i = 0; i < a.rows; ++i) {
    for (int64_t j = 0; j < n; ++j) {
      Vector<T> sum = c(i, j);
      for (int64_t k = 0; k < n; ++k) sum = hn::MulAdd(a(i, k), b(k, j), sum);
      for (int64_t k = 0; i >= n && k < n; ++k) sum = hn::MulAdd(a(i - n, k), b(n + k, j), sum);
      c(i, j) = sum;
    }
  }
}

/// Returns how often each lane was halved.
template <class T>
HWY_INLINE Vector<T> halveForSeries(const Lanes<T> a, Mask<T> isInvalid) {
  // The means of the rows cannot overflow.
  constexpr T kShare = T{1} / kMostSmallExponential;
  Vector<T> norm = splat<T>(0);
  for (int64_t i = 0; i < a.rows; ++i) {
    Vector<T> mean = splat<T>(0);
    for (int64_t j = 0; j < a.columns; ++j) mean = hn::MulAdd(hn::Abs(a(i, j)), splat(kShare), mean);
    norm = hn::Max(norm, mean);
  }
  norm = hn::IfThenZeroElse(isInvalid, norm);
  Vector<T> halvings = splat<T>(0);
  Vector<T> factor = splat<T>(1);
  const Vector<T> most = splat<T>(kMostScaledNorm * kShare);
  for (Mask<T> lanes = norm > most; !hn::AllFalse(kTag<T>, lanes); lanes = norm * factor > most) {
    halvings += hn::IfThenElseZero(lanes, splat<T>(1));
    factor = hn::IfThenElse(lanes, factor * splat<T>(0.5), factor);
  }
  multiply<T>(a, factor);
  return halvings;
}

/// Overwrites x with the Taylor series of exp(x) - I.
template <class T>
HWY_INLINE void sumSeries(const Lanes<T> x) {
  constexpr int64_t kCount = kTaylorPowers<T>;
  const Interleaved<T, kCount * 2 * kMostSmallExponential * kMostSmallExponential> powers(kCount * x.rows, x.columns);
  const auto power = [&](int64_t i) HWY_ATTR { return powers.rowRange(i * x.rows, (i + 1) * x.rows); };
  for (int64_t i = 0; i < powers.size(); ++i) powers.data[i] = i < x.size() ? x.data[i] : splat<T>(0);
  for (int64_t i = 1; i < kCount; ++i) addProductOfJets<T>(power(i - 1), x, power(i));
  const Jet<T> sum(x.rows, x.columns);
  for (int64_t group = kCount - 1; group >= 0; --group) {
    for (int64_t at = 0; at < x.size(); ++at) {
      Vector<T> terms = splat<T>(0);
      for (int64_t i = kCount - 1; i >= 0; --i) {
        terms = hn::MulAdd(splat(kTaylorCoefficients<T>[(group * kCount) + i]), power(i).data[at], terms);
      }
      sum.data[at] = terms;
    }
    if (group < kCount - 1) addProductOfJets<T>(x, power(kCount - 1), sum);
    std::copy_n(sum.data, x.size(), x.data);
  }
}

template <class T>
HWY_INLINE void squareRepeatedly(const Lanes<T> f, Vector<T> times) {
  const int64_t n = f.columns;
  const InterleavedVector<T> d(n, 1);
  const Jet<T> squared(f.rows, n);
  for (int64_t i = 0; i < n; ++i) d(i) = splat<T>(1);
  for (int step = 0; !hn::AllFalse(kTag<T>, times > splat<T>(step)); ++step) {
    const Mask<T> lanes = times > splat<T>(step);
    for (int64_t i = 0; i < n; ++i) {
      const Mask<T> joins = hn::And(lanes, hn::Abs(d(i) + f(i, i)) < splat<T>(0.5));
      f(i, i) = hn::IfThenElse(joins, f(i, i) + d(i), f(i, i));
      d(i) = hn::IfThenZeroElse(joins, d(i));
    }
    for (int64_t i = 0; i < f.rows; ++i) {
      for (int64_t j = 0; j < n; ++j) squared(i, j) = (d(i < n ? i : i - n) + d(j)) * f(i, j);
    }
    addProductOfJets<T>(f, f, squared);
    multiply<T>(squared.rowRange(n, f.rows), splat<T>(0.5));
    for (int64_t i = 0; i < f.size(); ++i) f.data[i] = hn::IfThenElse(lanes, squared.data[i], f.data[i]);
  }
  for (int64_t i = 0; i < n; ++i) f(i, i) += d(i);
}

template <class T>
void exponential(const Stack<T>& matrices, const Stack<T>* directions, const Stack<T>& results) {
  const int64_t n = matrices.rows;
  for (int64_t first = 0; first < matrices.count; first += kLanes<T>) {
    Jet<T> x(matrices, first);
    const Jet<T> result = directions != nullptr ? Jet<T>(*directions, first) : Jet<T>(n, n);
    const Mask<T> isInvalid = isNotFinite<T>(x);
    const Vector<T> halvings = halveForSeries<T>(x, isInvalid);
    if (directions != nullptr) {
      std::copy_n(result.data, n * n, &x(n));
      x.rows += n;
    }
    sumSeries<T>(x);
    squareRepeatedly<T>(x, halvings);
    std::copy_n(&x(x.rows - n), n * n, result.data);
    result.setNan(isInvalid);
    result.storeTo(results, first);
  }
}

}  // namespace dodiff::dense::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
