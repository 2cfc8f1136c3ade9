#pragma once

#include <optional>
#include <string_view>

#include <onnx/onnx_pb.h>

namespace dodiff::onnx_ops {

/// If all that a graph does with the sequence of that name is to append to it, also in branches and loops, and to give
/// the result as one output: the index of that output.
std::optional<int> appendedOutput(const onnx::GraphProto& graph, std::string_view name);

}  // namespace dodiff::onnx_ops
