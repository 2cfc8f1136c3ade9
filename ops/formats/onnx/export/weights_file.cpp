#include "ops/formats/onnx/export/weights_file.h"

#include <system_error>

#include <unistd.h>
#include <utf8_validity.h>

namespace dodiff::onnx_export {
namespace {

namespace fs = std::filesystem;

/// The name is UTF-8, as ONNX demands, and no longer than file systems allow.
fs::path weightsPath(const fs::path& model, uint64_t number) {
  constexpr size_t kLongestStem = 200;
  std::string stem = model.filename().string().substr(0, kLongestStem);
  stem.resize(utf8_range::SpanStructurallyValid(stem));
  return model.parent_path() / fmt::format("{}.{:016x}.weights", stem, number);
}

/// Whether the file holds these weights, and is just as private as the model.
bool canServe(const fs::path& file, const WeightsWriter& weights, const fs::path& model) {
  constexpr fs::perms kReaders = fs::perms::owner_read | fs::perms::group_read | fs::perms::others_read;
  std::error_code ignored;
  const auto readersOf = [&](const fs::path& path) { return fs::status(path, ignored).permissions() & kReaders; };
  if (!fs::is_regular_file(fs::symlink_status(file, ignored)) || access(file.c_str(), R_OK) != 0) return false;
  return (!fs::exists(model, ignored) || readersOf(file) == readersOf(model)) && weights.matches(InputFile(file));
}

}  // namespace

WeightsFile::WeightsFile(const WeightsWriter& weights, const fs::path& model) {
  const fs::path target = followLinks(model);
  for (uint64_t number = weights.checksum();; ++number) {
    path_ = weightsPath(target, number);
    if (std::error_code ignored; !fs::exists(fs::symlink_status(path_, ignored))) break;
    if (withPath(name(), [&] { return canServe(path_, weights, target); })) return;
  }
  withPath(name(), [&] {
    weights.writeTo(file_.emplace(path_, target));
    file_->sync();
  });
}

void WeightsFile::commit() {
  if (file_) withPath(name(), [&] { file_->commit(); });
}

}  // namespace dodiff::onnx_export
