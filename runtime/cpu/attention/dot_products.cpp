#include "runtime/cpu/attention/dot_products.h"

#include <algorithm>

#include "graph/support/compiled_targets.h"
#include "runtime/cpu/simd/isa.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/attention/dot_products.cpp"
#include <hwy/foreach_target.h>

#include "runtime/cpu/simd/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace dodiff::cpu::HWY_NAMESPACE {
namespace {

/// Takes a vector's worth of keys at a time. Each has a vector of partial sums.
template <class Real>
void dotProducts(Rows<Real> queries, Rows<Real> keys, Real keyScale, int64_t depth, Real* scores, int64_t scoreStride) {
  for (int64_t first = 0; first < keys.count; first += kLanesOf<Real>) {
    // The last key also fills the spare lanes.
    const auto keyAt = [&](int64_t lane)
                           DODIFF_INLINE { return keys.data + (std::min(first + lane, keys.count - 1) * keys.stride); };
    for (int64_t lane = kLanesOf<Real>; lane < 2 * kLanesOf<Real>; ++lane) {
      for (int64_t at = 0; at < depth; at += kPerLine<Real>) __builtin_prefetch(keyAt(lane) + at);
    }
    for (int64_t row = 0; row < queries.count; ++row) {
      auto sums = zeros<Real, kLanesOf<Real>>();
      forEachVector<Real>(0, depth, [&](int64_t at, auto lanes) DODIFF_INLINE {
        const VectorOf<Real> query = lanes.load(queries.data + (row * queries.stride) + at);
        unrolled<kLanesOf<Real>>([&](int lane) DODIFF_INLINE {
          sums[lane] = hn::MulAdd(lanes.load(keyAt(lane) + at) * splat(keyScale), query, sums[lane]);
        });
      });
      Whole::store(sumEach<Real>(sums), scores + (row * scoreStride) + first);
    }
  }
}

}  // namespace
}  // namespace dodiff::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace dodiff::cpu {

template <class Real>
void dotProducts(Rows<Real> queries, Rows<Real> keys, Real keyScale, int64_t depth, Real* scores, int64_t scoreStride) {
  HWY_EXPORT_T(Table, dotProducts<Real>);
  HWY_DYNAMIC_DISPATCH_T(Table)(queries, keys, keyScale, depth, scores, scoreStride);
}
DODIFF_FOR_EACH_REAL(dotProducts);

}  // namespace dodiff::cpu
#endif
