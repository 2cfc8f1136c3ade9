#include "graph/io/files.h"

#include <algorithm>
#include <system_error>
#include <vector>

#include <fcntl.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include "graph/io/atomic_file.h"

namespace dodiff {
namespace {

namespace fs = std::filesystem;

struct Naming {
  std::string_view noun;
  /// Empty if any will do.
  std::vector<std::string_view> extensions;
};

Naming namingOf(FileKind kind) {
  switch (kind) {
    case FileKind::model:
      return {"a model file", {".ddg", ".txtpb", ".json", ".onnx"}};
    case FileKind::checkpoint:
      return {"a checkpoint", {".ddg", ".txtpb", ".json"}};
    case FileKind::array:
      return {"a file with one array", {".npy", ".pb"}};
    case FileKind::arrays:
      return {"a file with named arrays", {".npz", ".safetensors"}};
    case FileKind::text:
      break;
  }
  return {};
}

}  // namespace

void failTo(std::string_view verb, int error) {
  fail("cannot {} the file: {}", verb, std::generic_category().message(error));
}

std::string extensionOf(const fs::path& path) {
  std::string extension = path.extension().string();
  std::ranges::transform(extension, extension.begin(), [](char c) { return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c; });
  return extension;
}

bool hasExtensionOf(FileKind kind, const fs::path& path) {
  const Naming naming = namingOf(kind);
  return naming.extensions.empty() || std::ranges::count(naming.extensions, extensionOf(path)) > 0;
}

void checkExtension(FileKind kind, const fs::path& path) {
  if (hasExtensionOf(kind, path)) return;
  const auto [noun, extensions] = namingOf(kind);
  fail("the name of {} must end in {} or {}", noun, fmt::join(extensions.begin(), extensions.end() - 1, ", "),
       extensions.back());
}

fs::path realPath(const fs::path& path) {
  std::error_code error;
  fs::path real = fs::weakly_canonical(fs::absolute(path, error), error);
  if (error) failTo("find", error.value());
  return real;
}

Descriptor::~Descriptor() {
  if (isOpen()) close(number_);
}

bool writeAll(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = TEMP_FAILURE_RETRY(write(descriptor, bytes.data(), bytes.size()));
    if (written < 0) return false;
    bytes.remove_prefix(static_cast<size_t>(written));
  }
  return true;
}

void writeFile(const fs::path& path, std::string_view bytes) {
  AtomicFile file(path);
  file.write(bytes);
  file.commit();
}

void checkSavePath(const fs::path& path, FileKind kind) {
  withPath(path, [&] {
    checkExtension(kind, path);
    if (kind == FileKind::text && isStream(path)) return checkIsWritable(path);
    const AtomicFile trial(path);
  });
}

void saveText(std::string_view text, const fs::path& path) {
  withPath(path, [&] {
    if (!isStream(path)) return writeFile(path, text);
    // Standard output may be a file, with earlier output in it.
    const Descriptor stream(open(path.c_str(), O_WRONLY | O_APPEND | O_NOCTTY | O_CLOEXEC));
    if (!stream.isOpen() || !writeAll(stream.number(), text)) failTo("write");
  });
}

}  // namespace dodiff
