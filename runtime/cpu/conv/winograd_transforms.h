#pragma once

// The transforms of Winograd's F(m x m, 3x3). They turn tiles of an image, 3x3 filters and m x m tiles of results
// into values at (m + 2)^2 points, where a convolution is a GEMM. Channels come in whole vectors.

#include <span>
#include <vector>

#include "ops/support/window.h"
#include "runtime/epilogue/post_op.h"

namespace dodiff::cpu {

inline constexpr int64_t kFilterTaps = 9;

enum class Winograd : uint8_t {
  /// F(2x2, 3x3). Each result is computed from its own window alone.
  f2x2 = 2,
  /// F(4x4, 3x3). Each result is computed from the whole 6x6 tile, and the rest cancels only up to rounding.
  f4x4 = 4,
};

/// The side of a tile of results, and so the step from one tile to the next.
constexpr int64_t tileStep(Winograd method) { return static_cast<int64_t>(method); }
constexpr int64_t pointCount(Winograd method) { return (tileStep(method) + 2) * (tileStep(method) + 2); }

/// The tiles of a batch of images with their channels last, numbered row by row.
struct Tiling {
  Winograd method;
  int64_t height;
  int64_t width;
  int64_t channels;
  int64_t down;
  int64_t across;
  /// How far the first tile starts before the image.
  int64_t top = 0;
  int64_t left = 0;
  /// What lies outside.
  std::vector<float> zeros = std::vector<float>(channels);
};

/// A matrix for each point, in panels of columns. The rows and columns count from the first that are transformed.
struct TransformedTiles {
  float* data;
  int64_t pointStride;
  int64_t rowStride;
  int64_t panelStride;
};

/// Writes a row for each tile, and a column for each channel.
void inputTransform(const Tiling& tiling, const float* image, Interval some, Interval channels,
                    const TransformedTiles& to);
/// Takes one packed panel with nine rows for each row that it writes. Returns false, for F(2x2), if a filter
/// relies on a tap of 0, or on all its taps having one sign. The transforms would keep neither exactly.
bool filterTransform(Winograd method, const float* panel, int64_t rows, int64_t columns, const TransformedTiles& to);

/// Returns false if a value is not finite. NaN may then have spread, and infinities may have become NaN.
bool outputTransform(const TransformedTiles& from, const Tiling& tiling, Interval some, Interval channels,
                     const PostOps& postOps, float* results);

// For the gradient of the weights, with F(4x4).
void outputGradientTransform(const Tiling& tiling, const float* results, Interval some, Interval channels,
                             const TransformedTiles& to);
/// Writes nine taps for each column, and the rows `rowStride` apart. Returns as `outputTransform` does.
bool filterGradientTransform(const TransformedTiles& from, int64_t rows, int64_t columns, float* filters,
                             int64_t rowStride);

}  // namespace dodiff::cpu
