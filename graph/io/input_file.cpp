#include "graph/io/input_file.h"

#include <algorithm>

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "graph/io/raw_tensor.h"
#include "graph/support/machine.h"
#include "graph/tensor/limits.h"

namespace dodiff {
namespace {

struct stat statusOf(const Descriptor& file) {
  struct stat status{};
  if (!file.isOpen() || fstat(file.number(), &status) != 0) failTo("read");
  return status;
}

std::pair<int64_t, int64_t> writeTimeOf(const struct stat& status) {
  return {status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
}

std::shared_ptr<const void> mapWhole(const Descriptor& file, size_t size) {
  void* address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.number(), 0);
  if (address == MAP_FAILED) failTo("map");
  return {address, [size](void* start) { munmap(start, size); }};
}

[[noreturn]] void failOnChange() { fail("the file was overwritten while it was being read"); }

}  // namespace

InputFile::InputFile(const std::filesystem::path& path, const LoadOptions& options)
    : file_(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC)) {  // Opening a pipe would wait for its writer.
  const struct stat status = statusOf(file_);
  if (!S_ISREG(status.st_mode)) fail("it is {}, not a file", S_ISDIR(status.st_mode) ? "a folder" : "a pipe or device");
  size_ = static_cast<uint64_t>(status.st_size);
  identity_ = {status.st_dev, status.st_ino};
  writeTime_ = writeTimeOf(status);
  if (options.memoryMap && size_ > 0) mapping_ = mapWhole(file_, size_);
}

void InputFile::checkRange(uint64_t offset, uint64_t length) const {
  if (offset > size_ || length > size_ - offset) {
    fail("{} bytes at offset {} are past the end of the file, which has {}; is it cut off?", length, offset, size_);
  }
}

Tensor InputFile::readTensor(DType dtype, const Sizes& shape, uint64_t offset) const {
  const size_t length = byteCount(dtype, shape);
  checkRange(offset, length);
  if (isMapped()) {
    return tensorFromBytes(dtype, shape, {static_cast<const std::byte*>(mapping_.get()) + offset, length}, mapping_);
  }
  Tensor tensor = Tensor::uninitialized(storedType(dtype), shape);
  readInto(tensor.mutableBytes(), offset);
  return tensor.castTo(dtype);
}

std::string InputFile::readString(uint64_t offset, uint64_t length) const {
  checkRange(offset, length);
  std::string text(length, '\0');
  readInto(std::as_writable_bytes(std::span(text)), offset);
  return text;
}

std::string InputFile::readStart() const {
  constexpr uint64_t kStartBytes = 1 << 16;
  return readString(0, std::min(size_, kStartBytes));
}

void InputFile::checkUnchanged() const {
  const struct stat status = statusOf(file_);
  if (std::cmp_not_equal(status.st_size, size_) || writeTimeOf(status) != writeTime_) failOnChange();
}

void InputFile::readInto(std::span<std::byte> bytes, uint64_t offset) const {
  constexpr size_t kBytesBetweenChecks = size_t{1} << 24;
  for (size_t done = 0; done < bytes.size();) {
    checkCancelled();
    const size_t wanted = std::min(bytes.size() - done, kBytesBetweenChecks);
    const ssize_t count = TEMP_FAILURE_RETRY(pread(file_.number(), &bytes[done], wanted, offset + done));
    if (count < 0) failTo("read");
    if (count == 0) failOnChange();
    done += static_cast<size_t>(count);
  }
  checkUnchanged();
}

void checkFitsInMemory(uint64_t bytes) {
  // A limit above the RAM allows for swap space. One below it is meant for single tensors, and does not apply to the
  // sum.
  const int64_t memory = std::max(usableMemoryBytes(), limit(&Limits::memoryBytes));
  if (std::cmp_greater(bytes, memory)) {
    fail("the tensors take {} bytes, but the memory holds {}; map them with LoadOptions::memoryMap, or pass --mmap",
         bytes, memory);
  }
}

Tensor BoundedReader::read(const InputFile& file, DType dtype, const Sizes& shape, uint64_t offset) {
  const size_t length = byteCount(dtype, shape);
  file.checkRange(offset, length);
  if (files_.insert(file.identity()).second) fileBytes_ += file.size();
  readBytes_ += length;
  if (readBytes_ > fileBytes_) {
    checkLimit(&Limits::unpackedBytes, readBytes_ - fileBytes_, "the tensors that overlap would take");
  }
  if (!file.isMapped()) checkFitsInMemory(readBytes_);
  return file.readTensor(dtype, shape, offset);
}

}  // namespace dodiff
