#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <utility>

#include <dodiff/tensor.h>

#include "graph/io/files.h"

namespace dodiff {

/// A regular file that is open for reading. It may be replaced or removed meanwhile. If it is written in place, the
/// next read throws. What has been read does not depend on the file, unless the options ask for mapping.
class InputFile {
 public:
  explicit InputFile(const std::filesystem::path& path, const LoadOptions& options = {});

  uint64_t size() const { return size_; }
  bool isMapped() const { return mapping_ != nullptr; }
  /// The device and the inode, which are the same under all its names.
  std::pair<uint64_t, uint64_t> identity() const { return identity_; }

  /// Throws if the file ends before these bytes do.
  void checkRange(uint64_t offset, uint64_t length) const;
  /// Straight into the tensor's own memory, or as a part of the mapping. Any byte other than 0 is a true bool.
  Tensor readTensor(DType dtype, const Sizes& shape, uint64_t offset) const;
  std::string readString(uint64_t offset, uint64_t length) const;
  std::string readAll() const { return readString(0, size_); }
  /// Enough of the first bytes to tell the format.
  std::string readStart() const;

  /// For a library that reads by itself. Call `checkUnchanged` afterwards.
  int descriptor() const { return file_.number(); }
  void checkUnchanged() const;

 private:
  void readInto(std::span<std::byte> bytes, uint64_t offset) const;

  Descriptor file_;
  uint64_t size_ = 0;
  std::pair<uint64_t, uint64_t> identity_;
  /// In seconds and nanoseconds.
  std::pair<int64_t, int64_t> writeTime_;
  std::shared_ptr<const void> mapping_;
};

/// Throws if tensors of that many bytes are more than the machine or the container can hold.
void checkFitsInMemory(uint64_t bytes);

/// Reads one model's tensors from its files, and keeps their total within the limits.
class BoundedReader {
 public:
  /// Tensors may overlap, but what they take beyond the size of the files counts towards `Limits::unpackedBytes`.
  Tensor read(const InputFile& file, DType dtype, const Sizes& shape, uint64_t offset);

 private:
  std::set<std::pair<uint64_t, uint64_t>> files_;
  uint64_t fileBytes_ = 0;
  uint64_t readBytes_ = 0;
};

}  // namespace dodiff
