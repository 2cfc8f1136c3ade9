#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>

#include <dodiff/tensor.h>

#include "graph/io/files.h"

namespace dodiff {

/// The files beside one model that hold the bytes of its tensors. Tensors share the mapped memory where they can.
class SideFiles {
 public:
  /// Throws if the file cannot be read.
  const std::shared_ptr<const MappedFile>& open(const std::filesystem::path& path);

  /// Tensors may overlap, but what they take beyond the size of the files counts towards `Limits::unpackedBytes`.
  Tensor read(const std::filesystem::path& path, DType dtype, const Sizes& shape, size_t offset, size_t length);

 private:
  std::map<std::filesystem::path, std::shared_ptr<const MappedFile>> files_;
  uint64_t mappedBytes_ = 0;
  uint64_t readBytes_ = 0;
};

}  // namespace dodiff
