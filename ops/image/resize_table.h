#pragma once

// Which source pixels each pixel of a resized axis sums, and with which weights.

#include <optional>

#include <dodiff/image.h>

#include "graph/op_def.h"

namespace dodiff {

/// `image::Coordinates`, in their order, and two more that only ONNX has.
enum class PixelMapping : uint8_t {
  halfPixel,
  halfPixelSymmetric,
  pytorchHalfPixel,
  alignCorners,
  asymmetric,
  centres,
  region
};

/// The change of one axis.
struct ResizedAxis {
  bool isUnchanged() const { return from == to && extent == static_cast<double>(from) && start == 0 && end == 1; }

  size_t axis = 0;
  int64_t from = 0;
  int64_t to = 0;
  /// `from` times the scale: the new size before it is rounded.
  double extent = 0;
  /// The scale was given as f32, so positions are no more precise than that.
  bool hasRoughScale = false;
  /// The region that `PixelMapping::region` covers, as fractions of the axis.
  double start = 0;
  double end = 1;
};

/// The operands of `resample`, as [taps, count].
struct ResizeTable {
  /// The table of the transposed map, which has `length` results.
  ResizeTable transposed(int64_t length) const;

  Tensor indices;
  /// In f64. Absent if all are 1.
  std::optional<Tensor> weights;
};

/// The attributes of `resize` that say how pixels are computed.
class ResizeMethod {
 public:
  /// Throws if one has an unknown value.
  explicit ResizeMethod(const NodeContext& c);

  static Attributes attributesOf(const image::ResizeOptions& options);

  bool crops() const { return mapping_ == PixelMapping::region; }
  /// Whether a scale has no effect along an axis that keeps its size; and whether it has none if all axes do.
  bool copiesKeptAxes() const { return antialias_; }
  bool copiesKeptImage() const { return interpolation_ != image::Interpolation::cubic; }
  /// For each new pixel, whether it lies within the source. Only one of a cropped region may not.
  Tensor inside(const ResizedAxis& axis) const;
  ResizeTable tableOf(const ResizedAxis& axis) const;

 private:
  double positionOf(const ResizedAxis& axis, int64_t pixel) const;
  bool isInside(const ResizedAxis& axis, double position) const;
  double rounded(double position) const;
  double kernel(double distance) const;
  ResizeTable nearestTable(const ResizedAxis& axis) const;
  ResizeTable filterTable(const ResizedAxis& axis) const;

  image::Interpolation interpolation_;
  PixelMapping mapping_;
  image::Rounding rounding_;
  double cubicCoefficient_;
  bool antialias_;
  bool excludeOutside_;
};

}  // namespace dodiff
