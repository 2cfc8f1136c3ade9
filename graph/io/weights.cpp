#include "graph/io/weights.h"

#include <algorithm>

#include "graph/io/checksum.h"
#include "graph/io/raw_tensor.h"
#include "graph/tensor/memory.h"

namespace dodiff {

uint64_t WeightsWriter::add(const Tensor& tensor) {
  const uint64_t offset = alignUp(size_);
  entries_.push_back({offset, tensor});
  size_ = offset + tensor.bytes().size();
  return offset;
}

uint64_t WeightsWriter::checksum() const {
  std::vector<uint64_t> checksums;
  for (const Entry& entry : entries_) checksums.push_back(checksumOf(asText(entry.tensor.bytes())));
  return checksumOf(asText(std::as_bytes(std::span(checksums))));
}

void WeightsWriter::writeTo(AtomicFile& file) const {
  uint64_t written = 0;
  for (const auto& [offset, tensor] : entries_) {
    file.write(std::string(offset - written, '\0'));
    file.write(asText(tensor.bytes()));
    written = offset + tensor.bytes().size();
  }
}

bool WeightsWriter::matches(const InputFile& file) const {
  const auto isInPlace = [&](const Entry& entry) {
    return file.readString(entry.offset, entry.tensor.bytes().size()) == asText(entry.tensor.bytes());
  };
  return file.size() == size_ && std::ranges::all_of(entries_, isInPlace);
}

WeightsReader::WeightsReader(InputFile file, uint64_t start) : file_(std::move(file)), start_(start) {
  if (!file_.isMapped()) checkFitsInMemory(file_.size() - start_);
}

Tensor WeightsReader::read(DType dtype, const Sizes& shape, uint64_t offset, std::optional<uint64_t> checksum) {
  const uint64_t position = start_ + std::min(offset, UINT64_MAX - start_);
  const Tensor stored = reader_.read(file_, storedType(dtype), shape, position);
  if (checksum && !file_.isMapped() && checksumOf(asText(stored.bytes())) != *checksum) {
    fail("the file is damaged: the tensor's checksum is wrong");
  }
  return stored.castTo(dtype);
}

}  // namespace dodiff
