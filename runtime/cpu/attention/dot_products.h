#pragma once

#include <cstdint>

namespace dodiff::cpu {

/// Contiguous rows.
template <class Real>
struct Rows {
  const Real* data;
  int64_t count;
  int64_t stride;
};

/// Sets `scores[q * scoreStride + k]` to the dot product of query q and `keyScale` times key k, which have `depth`
/// elements. It writes whole vectors, so the rows of the scores have to be padded to those.
template <class Real>
void dotProducts(Rows<Real> queries, Rows<Real> keys, Real keyScale, int64_t depth, Real* scores, int64_t scoreStride);

}  // namespace dodiff::cpu
