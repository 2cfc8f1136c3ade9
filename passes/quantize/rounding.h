#pragma once

// Chooses scales, and rounds weights by them.

#include <dodiff/tensor.h>

namespace dodiff {

/// A weight is its scale times its integer less the zero point.
struct RoundedWeights {
  Tensor integers;
  /// In f32.
  Tensor scales;
};

/// Gives i8 of the same shape, with the zero point 0 and a scale for each slice along axis 0.
RoundedWeights roundByRow(const Tensor& weights);

/// For an f32 matrix [N, K]: gives u8 [N, G, blockSize], whose zero point is mid-range, and scales [N, G].
RoundedWeights roundByBlock(const Tensor& rows, int64_t blockSize, int64_t bits);

/// The least and the greatest value of an activation.
struct Range {
  /// These spread the range and 0 over u8.
  float scale() const;
  uint8_t zeroPoint() const;

  float least = 0;
  float greatest = 0;
};

}  // namespace dodiff
