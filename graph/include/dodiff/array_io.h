#pragma once

// Arrays in NumPy's files. The format follows the extension, in any letter case. Each error begins with the path.
//
// Loading takes either byte order and either axis order, and refuses pickled, structured and complex arrays.
// Saving replaces the file in one step. It writes bf16, which NumPy lacks, as f32.

#include <filesystem>

#include <dodiff/tensor.h>

namespace dodiff {

/// One array, in a .npy file.
DODIFF_API Tensor loadArray(const std::filesystem::path& path);
DODIFF_API void saveArray(const Tensor& array, const std::filesystem::path& path);

/// Named arrays, in a .npz file. It may be compressed; saving does not compress.
DODIFF_API TensorMap loadArrays(const std::filesystem::path& path);
DODIFF_API void saveArrays(const TensorMap& arrays, const std::filesystem::path& path);

}  // namespace dodiff
