#pragma once

#include <dodiff/cnn.h>

#include "ops/formats/common/foreign_node.h"

namespace dodiff::onnx_ops {

/// The attributes of Conv, which its quantized forms share. Throws if `kernel_shape` contradicts the weights.
cnn::ConvConfig convConfigOf(const ForeignNode& n, const SDVariable& weights);

/// The same for a pooling.
cnn::PoolConfig poolConfigOf(const ForeignNode& n);

}  // namespace dodiff::onnx_ops
