#pragma once

// Arrays in files. The format follows the extension, in any letter case. Each error begins with the path.
//
// Saving replaces the file in one step. NumPy's files may have either byte order and either axis order. Their arrays
// of strings, objects, dates, records or complex numbers cannot be read. They get bf16, which NumPy lacks, as f32.

#include <filesystem>
#include <map>
#include <string>

#include <dodiff/files.h>
#include <dodiff/tensor.h>

namespace dodiff {

/// One array, in a .npy file or, as an ONNX TensorProto, in a .pb file.
DODIFF_API Tensor loadArray(const std::filesystem::path& path);
DODIFF_API void saveArray(const Tensor& array, const std::filesystem::path& path);

/// By the name of each array that cannot be read, the message for whoever needs it.
using SkippedArrays = std::map<std::string, std::string>;

/// Named arrays, in a .npz or .safetensors file. The former may be compressed; saving does not compress. Arrays of the
/// kinds that cannot be read are left out, and added to `skipped`.
DODIFF_API TensorMap loadArrays(const std::filesystem::path& path, const LoadOptions& options = {});
DODIFF_API TensorMap loadArrays(const std::filesystem::path& path, const LoadOptions& options, SkippedArrays& skipped);
DODIFF_API void saveArrays(const TensorMap& arrays, const std::filesystem::path& path);

/// The array in the element type of the input that it feeds, as `fit` converts it. Floats are rounded. Throws, with
/// this name for the array, if an integer or bool type cannot hold one of its values.
DODIFF_API Tensor convertArray(const Tensor& array, DType dtype, const std::string& name);

}  // namespace dodiff
