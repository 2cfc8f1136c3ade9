#pragma once

#include <filesystem>

#include <dodiff/files.h>

#include "graph/model/model.h"

namespace dodiff {

inline constexpr int64_t kNewestOnnxOpset = 27;

/// Reads a binary ONNX model. Its values keep their names. If it has unsupported ops, the error lists them all.
Model importOnnx(const std::filesystem::path& path, const LoadOptions& options);

}  // namespace dodiff
