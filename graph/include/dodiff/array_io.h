#pragma once

// Arrays in files. The format follows the extension, in any letter case. Each error begins with the path.
//
// Saving replaces the file in one step. NumPy's files may have either byte order and either axis order, but no pickled,
// structured or complex arrays. They get bf16, which NumPy lacks, as f32.

#include <filesystem>

#include <dodiff/files.h>
#include <dodiff/tensor.h>

namespace dodiff {

/// One array, in a .npy file or, as an ONNX TensorProto, in a .pb file.
DODIFF_API Tensor loadArray(const std::filesystem::path& path);
DODIFF_API void saveArray(const Tensor& array, const std::filesystem::path& path);

/// Named arrays, in a .npz or .safetensors file. The former may be compressed; saving does not compress.
DODIFF_API TensorMap loadArrays(const std::filesystem::path& path, const LoadOptions& options = {});
DODIFF_API void saveArrays(const TensorMap& arrays, const std::filesystem::path& path);

}  // namespace dodiff
