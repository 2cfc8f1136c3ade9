#pragma once

// From a tensor to a sequence of its pieces, and back.

#include <dodiff/reduce.h>

#include "ops/formats/onnx/containers/sequence.h"

namespace dodiff::onnx_ops {

/// `sizes` has an integer for each piece, or is a scalar for all but the last, which is what is left. Only the pieces
/// of the known scalar 1 can lose their axis.
Sequence splitToSequence(const SDVariable& x, const SDVariable& sizes, int64_t axis, KeepDims keep);

SDVariable concatItems(const Sequence& sequence, int64_t axis);
SDVariable stackItems(const Sequence& sequence, int64_t axis);

}  // namespace dodiff::onnx_ops
