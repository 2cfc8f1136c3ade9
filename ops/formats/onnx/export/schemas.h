#pragma once

// What ONNX's own schemas say about the nodes of an export.

#include <string>
#include <vector>

#include "ops/formats/onnx/export/onnx_model.h"

namespace dodiff::onnx_export {

/// Whether the opset has the op, for a first input of that type.
bool takesType(const std::string& op, int64_t opset, DType dtype);

/// The node's attributes, but for those that came after the opset and have their defaults.
Attributes withoutLaterDefaults(const OnnxNode& node, int64_t opset);

/// A line for each reason why the model's opset cannot express some of its nodes, with their names.
std::vector<std::string> misfitsOf(const OnnxModel& model);

}  // namespace dodiff::onnx_export
