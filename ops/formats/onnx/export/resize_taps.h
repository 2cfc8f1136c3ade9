#pragma once

// The tables of ops/image/resize_table.h as values of the graph, for sizes that only the runtime will know.

#include "ops/formats/onnx/export/rows.h"
#include "ops/image/weighted_gather.h"

namespace dodiff::onnx_export {

/// The members of `ResizedAxis`, in f64 or bool: vectors for several axes, or scalars for one.
struct FreeAxes {
  FreeAxes operator[](int64_t item) const;
  /// These f64 numbers, rounded to f32 if the scale is rough.
  SDVariable inScalePrecision(const SDVariable& numbers) const;

  SDVariable from;
  SDVariable to;
  SDVariable extent;
  /// An empty handle if it cannot have one.
  SDVariable hasRoughScale;
  /// Empty handles unless a region is cropped.
  SDVariable start;
  SDVariable end;
};

struct ResizeTaps {
  Taps taps;
  /// For each new pixel, whether it lies within the source. An empty handle unless a region is cropped.
  SDVariable isInside;
};

/// For one axis of a `resize` or an `unresize`.
ResizeTaps resizeTaps(N n, const FreeAxes& axis);

}  // namespace dodiff::onnx_export
