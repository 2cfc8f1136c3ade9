#pragma once

#include <onnx/onnx_pb.h>

#include "graph/print/print.h"

namespace dodiff::onnx_ops {

/// For a graph that cannot be imported. The ops have ONNX's names, and all initializers count as variables.
Overview overviewOf(const onnx::GraphProto& graph);

}  // namespace dodiff::onnx_ops
