#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "graph/io/files.h"

namespace dodiff {

/// Where the symbolic links at the end of `path` lead. The file need not exist, and a relative path stays relative.
std::filesystem::path followLinks(const std::filesystem::path& path);

/// Whether the path is of a pipe, a device, or an open descriptor such as /dev/stdout. None of them can be replaced.
bool isStream(const std::filesystem::path& path);

/// Throws unless this process may write to the file, which exists.
void checkIsWritable(const std::filesystem::path& path);

/// A new version of a file. Until `commit`, readers see the old one, and so it stays after an error or a crash.
///
/// The bytes go to a temporary file in the same folder, which is locked while its writer lives. So any number of
/// writers can work at once, and each removes the temporary files of those that were killed.
class AtomicFile {
 public:
  /// Throws if the file cannot be replaced, or is read-only.
  explicit AtomicFile(const std::filesystem::path& path) : AtomicFile(path, path) {}
  /// The new version gets the owner and permissions of `permissionsFrom`, if that exists.
  AtomicFile(const std::filesystem::path& path, std::filesystem::path permissionsFrom);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  /// At the current position, which is the end unless a seek has moved it.
  void write(std::string_view bytes);
  /// For a writer that seeks.
  int descriptor() const { return file_.number(); }
  /// Returns once all that was written is on the disk. A full disk shows here at the latest.
  void sync();
  /// Returns once the new version is on the disk and in place.
  void commit();

 private:
  void createTemporary();

  std::filesystem::path target_;
  std::filesystem::path permissionsFrom_;
  /// The target's, so that a change of the current folder does no harm.
  Descriptor folder_;
  std::string temporaryName_;
  Descriptor file_;
};

}  // namespace dodiff
