#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include <dodiff/tensor.h>

#include "graph/io/files.h"
#include "graph/io/side_files.h"

namespace dodiff {

/// Writes the file beside a model that holds its large tensors. The file's name follows from its contents, so the model
/// that is being replaced keeps its own weights until the new model is in place.
class WeightsWriter {
 public:
  explicit WeightsWriter(const std::filesystem::path& model) : model_(realPath(model)) {}

  /// Returns the offset that the tensor will have.
  uint64_t add(const Tensor& tensor);
  /// Such as "model.ddg.0123456789abcdef.weights". Empty if there are no tensors.
  std::string fileName() const;
  /// Writes the weights, then the model, and then removes the weights of earlier models at that path.
  void commitWith(AtomicFile& model) const;

 private:
  void write(const std::filesystem::path& path) const;
  void removeEarlierFiles() const;

  std::filesystem::path model_;
  std::vector<Tensor> tensors_;
  uint64_t size_ = 0;
  uint64_t hash_ = 0;
};

/// Gives tensors that share the memory of a mapped weights file.
class WeightsReader {
 public:
  /// `fileName` is empty for a model without such a file.
  WeightsReader(const std::filesystem::path& model, const std::string& fileName);

  Tensor read(DType dtype, const Sizes& shape, uint64_t offset);

 private:
  std::filesystem::path path_;
  SideFiles files_;
};

}  // namespace dodiff
