#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace dodiff::test {

/// The root of the source tree.
std::filesystem::path sourceFolder();
/// The root of the build tree, which holds bin/ and lib/.
std::filesystem::path buildFolder();

std::string readFile(const std::filesystem::path& path);

/// A new, empty folder, which is removed with its contents at the end of the block.
class ScratchFolder {
 public:
  ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(const std::filesystem::path& name) const { return path_ / name; }
  /// Creates or overwrites a file in the folder, and returns its path.
  std::filesystem::path write(const std::string& name, std::string_view contents) const;
  /// Sorted.
  std::vector<std::string> fileNames() const;

 private:
  std::filesystem::path path_;
};

}  // namespace dodiff::test
