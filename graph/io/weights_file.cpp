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

WeightsReader::WeightsReader(const fs::path& model, const std::string& fileName) {
  if (fileName.empty()) return;
  if (fs::path(fileName).has_parent_path()) fail("its weights file {:?} must be in the model's folder", fileName);
  path_ = realPath(model).parent_path() / fileName;
  withContext([&] { return fmt::format("its weights file {:?}, which belongs in the same folder", fileName); },
              [&] { files_.open(path_); });
}

Tensor WeightsReader::read(DType dtype, const Sizes& shape, uint64_t offset) {
  if (path_.empty()) fail("the tensor has an offset, but the model names no weights_file");
  return withContext([&] { return fmt::format("the weights file {:?}", path_.filename().string()); },
                     [&] { return files_.read(path_, dtype, shape, offset, byteCount(dtype, shape)); });
}

}  // namespace dodiff
