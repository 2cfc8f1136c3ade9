#pragma once

// A .safetensors file is the length of its header, the header in JSON, and the arrays' bytes.

#include <filesystem>
#include <functional>
#include <map>
#include <string>

#include <dodiff/files.h>

#include "graph/tensor/type.h"

namespace dodiff {

/// An array that is read or computed only when it is asked for, so that a whole file need not be in memory.
struct LazyArray {
  Type type;
  std::function<Tensor()> read;
};
using LazyArrays = std::map<std::string, LazyArray>;

LazyArrays asLazyArrays(const TensorMap& tensors);
TensorMap readAll(const LazyArrays& arrays);

/// Checks the whole header. The arrays keep the file open.
LazyArrays openSafetensors(const std::filesystem::path& path, const LoadOptions& options = {});
/// The arrays that the "weight_map" of an index.json lists, from the files beside it.
LazyArrays openShardedSafetensors(const std::filesystem::path& index);

TensorMap loadSafetensors(const std::filesystem::path& path, const LoadOptions& options);
void saveSafetensors(const LazyArrays& arrays, const std::filesystem::path& path,
                     const std::map<std::string, std::string>& metadata = {});

}  // namespace dodiff
