#pragma once

#include <filesystem>

#include <dodiff/files.h>

#include "graph/model/model.h"

namespace dodiff {

/// Reads a model in any format that dodiff knows. A file of another kind is refused as what it is.
/// An error begins with the path.
Model loadAnyModel(const std::filesystem::path& path, const LoadOptions& options);

}  // namespace dodiff
