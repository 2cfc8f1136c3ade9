#include "graph/io/side_files.h"

#include "graph/io/raw_tensor.h"
#include "graph/limits.h"

namespace dodiff {

const std::shared_ptr<const MappedFile>& SideFiles::open(const std::filesystem::path& path) {
  std::shared_ptr<const MappedFile>& file = files_[path];
  if (!file) {
    file = std::make_shared<MappedFile>(path);
    mappedBytes_ += file->bytes().size();
  }
  return file;
}

Tensor SideFiles::read(const std::filesystem::path& path, DType dtype, const Sizes& shape, size_t offset,
                       size_t length) {
  const std::shared_ptr<const MappedFile>& file = open(path);
  const std::span<const std::byte> bytes = file->bytes();
  if (offset > bytes.size() || length > bytes.size() - offset) {
    fail("{} bytes at offset {} are past the end of the file, which has {}; is it cut off?", length, offset,
         bytes.size());
  }
  readBytes_ += length;
  if (readBytes_ > mappedBytes_) {
    checkLimit(&Limits::unpackedBytes, readBytes_ - mappedBytes_, "the tensors that overlap would take");
  }
  return tensorFromBytes(dtype, shape, bytes.subspan(offset, length), file);
}

}  // namespace dodiff
