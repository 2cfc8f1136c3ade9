#pragma once

#include <filesystem>

#include <dodiff/files.h>

#include "graph/model/model.h"

namespace dodiff {

/// Writes the model's outputs, as computed outside training, in standard ONNX ops. See docs/onnx-export.md.
/// Throws, with all of them, if some ops have no such form, or none in the chosen opset. After an error the file that
/// was there is still whole.
void exportOnnx(const Model& model, const std::filesystem::path& path, const SaveOptions& options);

}  // namespace dodiff
