#pragma once

// A .safetensors file is the length of a JSON header, the header, and the bytes of the arrays that it lists.

#include <filesystem>

#include <dodiff/files.h>
#include <dodiff/tensor.h>

namespace dodiff {

TensorMap loadSafetensors(const std::filesystem::path& path, const LoadOptions& options);
void saveSafetensors(const TensorMap& arrays, const std::filesystem::path& path);

}  // namespace dodiff
