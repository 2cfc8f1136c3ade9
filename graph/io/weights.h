#pragma once

// The large tensors of a model, which lie outside its protobuf message: one after another, each aligned.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include <dodiff/tensor.h>

#include "graph/io/atomic_file.h"
#include "graph/io/input_file.h"

namespace dodiff {

/// Sizes, axes and scalars stay in the message, where people and shape inference look for them.
inline bool isLarge(const Tensor& tensor) {
  constexpr size_t kSmallBytes = 1024;
  return tensor.bytes().size() > kSmallBytes;
}

class WeightsWriter {
 public:
  /// Returns the offset that the tensor will have.
  uint64_t add(const Tensor& tensor);
  /// In bytes, up to the end of the last tensor.
  uint64_t size() const { return size_; }
  /// Of all the tensors, in order.
  uint64_t checksum() const;

  void writeTo(AtomicFile& file) const;
  /// Whether the file is as long as these weights, and has each tensor in its place.
  bool matches(const InputFile& file) const;

 private:
  struct Entry {
    uint64_t offset;
    Tensor tensor;
  };

  std::vector<Entry> entries_;
  uint64_t size_ = 0;
};

class WeightsReader {
 public:
  /// The weights are the rest of the file from `start` on. Throws if they cannot fit in the memory.
  WeightsReader(InputFile file, uint64_t start);

  /// Throws if the bytes do not have the checksum, unless the file is mapped.
  Tensor read(DType dtype, const Sizes& shape, uint64_t offset, std::optional<uint64_t> checksum);

 private:
  InputFile file_;
  uint64_t start_;
  BoundedReader reader_;
};

}  // namespace dodiff
