#pragma once

#include <climits>
#include <filesystem>

#include "ops/formats/onnx/export/onnx_model.h"

namespace dodiff::onnx_export {

/// Writes the model atomically. If that would take more than `sizeLimit` bytes, its large tensors
/// go into a weights file beside it.
void writeModel(const OnnxModel& model, const Annotations& annotations, const std::filesystem::path& path,
                size_t sizeLimit = INT_MAX);

}  // namespace dodiff::onnx_export
