#pragma once

// A .npz file is a zip archive with a file NAME.npy for each array.

#include <filesystem>

#include <dodiff/array_io.h>

namespace dodiff {

/// Nothing is read of a skipped array but its header.
TensorMap loadNpz(const std::filesystem::path& path, SkippedArrays& skipped);

/// Equal arrays give equal bytes.
void saveNpz(const TensorMap& arrays, const std::filesystem::path& path);

}  // namespace dodiff
