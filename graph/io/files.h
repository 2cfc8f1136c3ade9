#pragma once

#include <cerrno>
#include <cstddef>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include <dodiff/files.h>

#include "graph/support/fail.h"

namespace dodiff {

// Errors from graph/io give the cause but not the path, which `withPath` adds.

/// Runs `action`. An Error that leaves it gains the path as a prefix.
template <class Action>
decltype(auto) withPath(const std::filesystem::path& path, const Action& action) {
  return withContext([&] { return path.string(); }, action);
}

/// Throws "cannot VERB the file", with what the error number means.
[[noreturn]] void failTo(std::string_view verb, int error = errno);

/// Such as ".ddg", in lower case. Empty if there is none.
std::string extensionOf(const std::filesystem::path& path);

bool hasExtensionOf(FileKind kind, const std::filesystem::path& path);
/// Throws, with the extensions of that kind, unless the path has one.
void checkExtension(FileKind kind, const std::filesystem::path& path);

/// The file that `path` leads to, through any symbolic links. It need not exist.
std::filesystem::path realPath(const std::filesystem::path& path);

inline std::string_view asText(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// Owns a file descriptor. A negative number, as from an `open` that failed, stands for none.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  bool isOpen() const { return number_ >= 0; }
  int number() const { return number_; }
  /// Leaves the closing to someone else.
  void release() { number_ = -1; }

 private:
  int number_;
};

/// Writes at the file's current position. Returns false, and sets `errno`, unless it has written all.
bool writeAll(int descriptor, std::string_view bytes);

/// Replaces a file atomically.
void writeFile(const std::filesystem::path& path, std::string_view bytes);

}  // namespace dodiff
