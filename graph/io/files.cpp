#include "graph/io/files.h"

#include <algorithm>
#include <cerrno>
#include <random>
#include <system_error>

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

namespace dodiff {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kReading = "read";
constexpr std::string_view kWriting = "write";

[[noreturn]] void failTo(std::string_view verb, std::error_code cause = {errno, std::generic_category()}) {
  fail("cannot {} the file: {}", verb, cause.message());
}

class Descriptor {
 public:
  Descriptor(const fs::path& path, int flags) : number_(open(path.c_str(), flags | O_CLOEXEC, 0666)) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (isOpen()) close(number_);
  }

  bool isOpen() const { return number_ >= 0; }
  int number() const { return number_; }

 private:
  int number_;
};

bool flushToDisk(const fs::path& path) {
  const Descriptor file(path, O_RDONLY);
  return file.isOpen() && fsync(file.number()) == 0;
}

}  // namespace

std::string extensionOf(const fs::path& path) {
  std::string extension = path.extension().string();
  std::ranges::transform(extension, extension.begin(), [](char c) { return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c; });
  return extension;
}

fs::path realPath(const fs::path& path) {
  std::error_code error;
  fs::path real = fs::weakly_canonical(fs::absolute(path, error), error);
  if (error) failTo("find", error);
  return real;
}

MappedFile::MappedFile(const fs::path& path) {
  const Descriptor file(path, O_RDONLY | O_NONBLOCK);  // Opening a pipe would wait for its writer.
  struct stat status{};
  if (!file.isOpen() || fstat(file.number(), &status) != 0) failTo(kReading);
  if (!S_ISREG(status.st_mode)) fail("it is {}, not a file", S_ISDIR(status.st_mode) ? "a folder" : "a pipe or device");
  size_ = static_cast<size_t>(status.st_size);
  if (size_ > 0) address_ = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, file.number(), 0);
  if (address_ == MAP_FAILED) failTo(kReading);
}

MappedFile::~MappedFile() {
  if (size_ > 0) munmap(address_, size_);
}

AtomicFile::AtomicFile(const fs::path& path) : target_(realPath(path)) {
  if (fs::exists(target_) && !fs::is_regular_file(target_)) fail("it is a folder, pipe or device, not a file");
  std::random_device random;
  draft_ = target_.parent_path() / fmt::format(".dodiff-{:08x}{:08x}.part", random(), random());
  if (!Descriptor(draft_, O_WRONLY | O_CREAT | O_EXCL).isOpen()) failTo(kWriting);
}

AtomicFile::~AtomicFile() { unlink(draft_.c_str()); }

void AtomicFile::append(std::string_view bytes) {
  const Descriptor file(draft_, O_WRONLY | O_APPEND);
  if (!file.isOpen()) failTo(kWriting);
  while (!bytes.empty()) {
    const ssize_t written = write(file.number(), bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) failTo(kWriting);
    bytes.remove_prefix(static_cast<size_t>(std::max<ssize_t>(written, 0)));
  }
}

void AtomicFile::commit() {
  if (!flushToDisk(draft_)) failTo(kWriting);
  if (struct stat old{}; stat(target_.c_str(), &old) == 0) chmod(draft_.c_str(), old.st_mode & ACCESSPERMS);
  if (rename(draft_.c_str(), target_.c_str()) != 0) failTo(kWriting);
  flushToDisk(target_.parent_path());  // Not every file system can, and the file is in place either way.
}

void writeFile(const fs::path& path, std::string_view bytes) {
  AtomicFile file(path);
  file.append(bytes);
  file.commit();
}

}  // namespace dodiff
