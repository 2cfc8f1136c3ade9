#pragma once

// ONNX's TensorProto, which is also what a .pb file of one array holds.

#include <filesystem>
#include <optional>

#include <dodiff/tensor.h>

#include "graph/io/input_file.h"

namespace onnx {
class SparseTensorProto;
class TensorProto;
}  // namespace onnx

namespace dodiff {

/// Throws, with its name, for a type that dodiff lacks.
DType fromOnnxType(int64_t number);
int toOnnxType(DType dtype);

/// Reads the tensors of one file.
class OnnxTensorReader {
 public:
  explicit OnnxTensorReader(std::filesystem::path file, LoadOptions options = {})
      : file_(std::move(file)), options_(std::move(options)) {}

  Tensor read(const onnx::TensorProto& message);
  Tensor read(const onnx::SparseTensorProto& message);
  /// Like `read`, but it takes the message's bytes over where that saves a copy.
  Tensor take(onnx::TensorProto& message);

 private:
  Tensor readExternal(const onnx::TensorProto& message, DType dtype, const Sizes& shape);
  std::filesystem::path locate(const std::string& location) const;
  const InputFile& open(const std::string& location);

  std::filesystem::path file_;
  LoadOptions options_;
  /// Only the latest stays open, since a model may have a file for each of thousands of tensors.
  std::optional<InputFile> dataFile_;
  std::string dataLocation_;
  BoundedReader dataReader_;
  uint64_t unpackedBytes_ = 0;
};

/// Sets the type and the sizes.
void describeTensor(const Tensor& tensor, onnx::TensorProto& message);
/// Sets those and the elements.
void writeTensor(const Tensor& tensor, onnx::TensorProto& message);

Tensor loadOnnxTensor(const std::filesystem::path& path);
void saveOnnxTensor(const Tensor& tensor, const std::filesystem::path& path);

}  // namespace dodiff
