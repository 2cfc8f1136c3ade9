#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "graph/fail.h"

namespace dodiff {

// Errors from here give the cause but not the path, which `withPath` adds.

/// Runs `action`. An Error that leaves it gains the path as a prefix.
template <class Action>
decltype(auto) withPath(const std::filesystem::path& path, const Action& action) {
  return withContext([&] { return path.string(); }, action);
}

/// Such as ".ddg", in lower case. Empty if there is none.
std::string extensionOf(const std::filesystem::path& path);

/// The file that `path` leads to, through any symbolic links. It need not exist.
std::filesystem::path realPath(const std::filesystem::path& path);

inline std::string_view asText(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// A whole file as read-only memory. The file may be replaced or removed meanwhile, but not written in place.
class MappedFile {
 public:
  explicit MappedFile(const std::filesystem::path& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::span<const std::byte> bytes() const { return {static_cast<const std::byte*>(address_), size_}; }

 private:
  void* address_ = nullptr;
  size_t size_ = 0;
};

/// A new version of a file. Until `commit`, readers see the old one, and so it stays after an error or a crash.
class AtomicFile {
 public:
  explicit AtomicFile(const std::filesystem::path& path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  /// Where the new version is until `commit`, for a library that writes files by name.
  const std::filesystem::path& draft() const { return draft_; }
  void append(std::string_view bytes);
  /// Returns once the new version is on the disk and in place, with the permissions of the old one.
  void commit();

 private:
  std::filesystem::path target_;
  std::filesystem::path draft_;
};

/// Replaces a file atomically.
void writeFile(const std::filesystem::path& path, std::string_view bytes);

}  // namespace dodiff
