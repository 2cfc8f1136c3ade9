#pragma once

// A .npz file is a zip archive with a file NAME.npy for each array.

#include <filesystem>

#include <dodiff/tensor.h>

namespace dodiff {

TensorMap loadNpz(const std::filesystem::path& path);

/// Equal arrays give equal bytes.
void saveNpz(const TensorMap& arrays, const std::filesystem::path& path);

}  // namespace dodiff
