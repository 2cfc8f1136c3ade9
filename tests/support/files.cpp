#include "tests/support/files.h"

#include <algorithm>
#include <cstdlib>
#include <fstream>

namespace dodiff::test {

namespace fs = std::filesystem;

fs::path sourceFolder() { return DODIFF_SOURCE_DIR; }
fs::path buildFolder() { return DODIFF_BINARY_DIR; }

std::string readFile(const fs::path& path) {
  std::string bytes(fs::file_size(path), '\0');
  std::ifstream(path, std::ios::binary).read(bytes.data(), std::ssize(bytes));
  return bytes;
}

ScratchFolder::ScratchFolder() {
  std::string name = fs::temp_directory_path() / "dodiff-test-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) throw std::runtime_error("cannot create " + name);
  path_ = name;
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

fs::path ScratchFolder::write(const std::string& name, std::string_view contents) const {
  std::ofstream(path_ / name, std::ios::binary) << contents;
  return path_ / name;
}

std::vector<std::string> ScratchFolder::fileNames() const {
  std::vector<std::string> names;
  for (const fs::path& file : fs::directory_iterator(path_)) names.push_back(file.filename());
  std::ranges::sort(names);
  return names;
}

}  // namespace dodiff::test
