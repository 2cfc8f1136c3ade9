#include "runtime/cpu/attention/dot_products.h"

#include <algorithm>

#include "runtime/cpu/simd/compiled_targets.h"
#include "runtime/cpu/simd/isa.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/attention/dot_products.cpp"
#include <hwy/foreach_target.h>

#include "runtime/cpu/simd/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace dodiff::cpu::HWY_NAMESPACE {
namespace {

/// Takes a vector's worth of keys at a time. Each has a vector of partial sums, and a transposition adds those up.
void dotProducts(Rows queries, Rows keys, float keyScale, int64_t depth, float* scores, int64_t scoreStride) {
  for (int64_t first = 0; first < keys.count; first += kLanes) {
    // The last key also fills the spare lanes.
    const auto keyAt = [&](int64_t lane)
                           DODIFF_INLINE { return keys.data + (std::min(first + lane, keys.count - 1) * keys.stride); };
    for (int64_t lane = kLanes; lane < 2 * kLanes; ++lane) {
      for (int64_t at = 0; at < depth; at += kPerLine<float>) __builtin_prefetch(keyAt(lane) + at);
    }
    for (int64_t row = 0; row < queries.count; ++row) {
      Vectors<kLanes> sums;
      unrolled<kLanes>([&](int lane) DODIFF_INLINE { sums[lane] = hn::Zero(kFloats); });
      const auto addProducts = [&](int64_t at, auto lanes) DODIFF_INLINE {
        const Vector query = lanes.load(queries.data + (row * queries.stride) + at);
        unrolled<kLanes>([&](int lane) DODIFF_INLINE {
          sums[lane] = hn::MulAdd(lanes.load(keyAt(lane) + at) * splat(keyScale), query, sums[lane]);
        });
      };
      int64_t at = 0;
      for (; at + kLanes <= depth; at += kLanes) addProducts(at, Whole{});
      if (at < depth) addProducts(at, Partial{static_cast<size_t>(depth - at)});
      transpose<float>(sums);
      unrolled<kLanes - 1>([&](int lane) DODIFF_INLINE { sums[0] += sums[lane + 1]; });
      Whole::store(sums[0], scores + (row * scoreStride) + first);
    }
  }
}

}  // namespace
}  // namespace dodiff::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace dodiff::cpu {

HWY_EXPORT(dotProducts);

void dotProducts(Rows queries, Rows keys, float keyScale, int64_t depth, float* scores, int64_t scoreStride) {
  HWY_DYNAMIC_DISPATCH(dotProducts)(queries, keys, keyScale, depth, scores, scoreStride);
}

}  // namespace dodiff::cpu
#endif
