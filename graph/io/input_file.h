#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <utility>

#include "graph/io/files.h"

namespace dodiff {

/// Bytes, and what keeps them alive.
struct SharedBytes {
  std::span<const std::byte> bytes;
  std::shared_ptr<const void> owner;
};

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
  /// Memory for a tensor, within `Limits::memoryBytes`, or a part of the mapping.
  SharedBytes read(uint64_t offset, uint64_t length) const;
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

/// Throws if tensors of that many bytes are more than the machine can hold, unless the user has set the memory limit.
void checkFitsInMemory(uint64_t bytes);

/// Reads the bytes of one model's tensors from its files, and keeps their total within the limits.
class BoundedReader {
 public:
  /// Tensors may overlap, but what they take beyond the size of the files counts towards `Limits::unpackedBytes`.
  SharedBytes read(const InputFile& file, uint64_t offset, uint64_t length);

 private:
  std::set<std::pair<uint64_t, uint64_t>> files_;
  uint64_t fileBytes_ = 0;
  uint64_t readBytes_ = 0;
};

}  // namespace dodiff
