#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>
#include <string>

#include <dodiff/tensor.h>

namespace dodiff {

/// A .npy file is the header followed by the tensor's bytes.
struct NpyParts {
  std::string header;
  Tensor tensor;
};

NpyParts encodeNpy(const Tensor& tensor);

/// The result may share `bytes`, which `owner` keeps alive.
Tensor decodeNpy(std::span<const std::byte> bytes, std::shared_ptr<const void> owner);

Tensor loadNpy(const std::filesystem::path& path);
void saveNpy(const Tensor& tensor, const std::filesystem::path& path);

}  // namespace dodiff
