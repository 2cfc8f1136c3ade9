#pragma once

#include <dodiff/cnn.h>

#include "graph/op_def.h"

namespace dodiff {

extern const OpDef kIm2Col;
extern const OpDef kCol2Im;

/// How often a kernel fits along each spatial axis of an image. All three are i64 vectors with an item for each axis.
/// Throws unless the padding is given.
SDVariable windowCounts(const SDVariable& image, const SDVariable& kernel, const cnn::ConvConfig& config);

}  // namespace dodiff
