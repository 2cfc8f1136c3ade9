#pragma once

#include <cstdint>

namespace dodiff::cpu {

/// Contiguous rows of floats.
struct Rows {
  const float* data;
  int64_t count;
  int64_t stride;
};

/// Sets `scores[q * scoreStride + k]` to the dot product of query q and `keyScale` times key k, which have `depth`
/// elements. It writes whole vectors, so the rows of the scores have to be padded to those.
void dotProducts(Rows queries, Rows keys, float keyScale, int64_t depth, float* scores, int64_t scoreStride);

}  // namespace dodiff::cpu
