#pragma once

// The two kinds of ROI max pooling that ONNX has. The operands are those of `image::roiAlign`.

#include <dodiff/image.h>

#include "graph/op_def.h"

namespace dodiff {

/// `roiAlign`, but each bin gets the largest of the weighted pixels that its points would sum.
SDVariable roiAlignMax(const SDVariable& x, const SDVariable& boxes, const SDVariable& images, int64_t rows,
                       int64_t columns, const image::RoiOptions& options);

/// The largest pixel of each bin, or 0 if it has none. The boxes are [boxes, 5], with the image first, and include the
/// pixels nearest to their scaled corners.
SDVariable maxRoiPool(const SDVariable& x, const SDVariable& boxes, const Sizes& bins, double spatialScale);

extern const OpDef kRoiArgmax;

}  // namespace dodiff
