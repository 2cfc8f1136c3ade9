#include "graph/io/weights_file.h"

#include <functional>
#include <system_error>

#include "graph/io/raw_tensor.h"
#include "graph/memory.h"

namespace dodiff {
namespace {

namespace fs = std::filesystem;

constexpr size_t kHashDigits = 16;

std::string weightsName(const fs::path& model, std::string_view hash) {
  return fmt::format("{}.{}.weights", model.filename().string(), hash);
}

bool isWeightsOf(const fs::path& model, const fs::path& file) {
  const std::string hash = file.stem().extension().string().erase(0, 1);
  return hash.size() == kHashDigits && hash.find_first_not_of("0123456789abcdef") == std::string::npos &&
         file.filename() == weightsName(model, hash);
}

}  // namespace

uint64_t WeightsWriter::add(const Tensor& tensor) {
  constexpr uint64_t kOddMultiplier = 0x9e3779b97f4a7c15;
  hash_ = (hash_ * kOddMultiplier) + std::hash<std::string_view>()(asText(tensor.bytes()));
  tensors_.push_back(tensor);
  const uint64_t offset = alignUp(size_);
  size_ = offset + tensor.bytes().size();
  return offset;
}

std::string WeightsWriter::fileName() const {
  return tensors_.empty() ? "" : weightsName(model_, fmt::format("{:0{}x}", hash_, kHashDigits));
}

void WeightsWriter::commitWith(AtomicFile& model) const {
  if (!tensors_.empty()) withPath(fileName(), [&] { write(model_.parent_path() / fileName()); });
  model.commit();
  removeEarlierFiles();
}

void WeightsWriter::write(const fs::path& path) const {
  AtomicFile file(path);
  size_t padding = 0;
  for (const Tensor& tensor : tensors_) {
    file.append(std::string(padding, '\0'));
    file.append(asText(tensor.bytes()));
    padding = alignUp(tensor.bytes().size()) - tensor.bytes().size();
  }
  file.commit();
}

void WeightsWriter::removeEarlierFiles() const {
  std::error_code ignored;  // The model is saved, and a file that stays does no harm.
  for (const fs::path& file : fs::directory_iterator(model_.parent_path(), ignored)) {
    if (isWeightsOf(model_, file) && file.filename() != fileName()) fs::remove(file, ignored);
  }
}

WeightsReader::WeightsReader(const fs::path& model, std::string fileName) : fileName_(std::move(fileName)) {
  if (fileName_.empty()) return;
  if (fs::path(fileName_).has_parent_path()) fail("its weights file {:?} must be in the model's folder", fileName_);
  withContext([&] { return fmt::format("its weights file {:?}, which belongs in the same folder", fileName_); },
              [&] { file_ = std::make_shared<MappedFile>(realPath(model).parent_path() / fileName_); });
}

Tensor WeightsReader::read(DType dtype, const Sizes& shape, uint64_t offset) const {
  if (!file_) fail("the tensor has an offset, but the model names no weights_file");
  const std::span<const std::byte> all = file_->bytes();
  const size_t length = byteCount(dtype, shape);
  if (offset > all.size() || length > all.size() - offset) {
    fail("the weights file {:?} is cut off: it has {} bytes, but the tensor takes {} from byte {} on", fileName_,
         all.size(), length, offset);
  }
  return tensorFromBytes(dtype, shape, all.subspan(offset, length), file_);
}

}  // namespace dodiff
