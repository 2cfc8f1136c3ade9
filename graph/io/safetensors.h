#pragma once

// A .safetensors file is the length of a JSON header, the header, and the bytes of the arrays that it lists.

#include <filesystem>

#include <dodiff/tensor.h>

namespace dodiff {

/// The arrays share the memory of the mapped file.
TensorMap loadSafetensors(const std::filesystem::path& path);
void saveSafetensors(const TensorMap& arrays, const std::filesystem::path& path);

}  // namespace dodiff
