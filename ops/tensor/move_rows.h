#pragma once

// The loops of all gathers and scatters, for their plain implementations and for plans. They move whole rows, on
// several threads. Their results do not depend on the number of threads.

#include <dodiff/indexing.h>

#include "ops/tensor/gather_addressing.h"

namespace dodiff {

/// Copies what is at the places of `array` to `result`, in their order.
void gatherRows(DType dtype, const std::byte* array, const Places& places, std::byte* result);

/// The updates of a scatter. They may be read straight from the array that a gather would copy them from.
struct Updates {
  const std::byte* array;
  Places places;
  /// Optional, for a sum of f32 or f64: each run of `factorWidth` elements is multiplied by the next of these.
  const std::byte* factors = nullptr;
  int64_t factorWidth = 0;
};

/// Combines the updates with what is at the places of `array`. Updates of one element are applied in their order.
/// The three widths must divide each other, as the products of an array's last sizes do.
void scatterRows(DType dtype, ScatterMode mode, const Updates& updates, const Places& places,
                 std::span<std::byte> array);

}  // namespace dodiff
