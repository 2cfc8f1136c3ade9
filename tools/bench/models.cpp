#include "tools/bench/models.h"

#include <fmt/format.h>

namespace dodiff::bench {

std::optional<SameDiff> prepared(const std::filesystem::path& file, std::string_view command) {
  const std::filesystem::path build = std::filesystem::canonical("/proc/self/exe").parent_path().parent_path();
  if (std::filesystem::exists(build / "models" / file)) return SameDiff::load(build / "models" / file);
  fmt::println("  {} is skipped: `./dev {}` prepares it", file.string(), command);
  return std::nullopt;
}

std::optional<SameDiff> pretrained(const std::string& name) { return prepared(name + "/model.onnx", "test-peers"); }

TensorMap sentences(int64_t count, int64_t length) {
  const Sizes sizes = {count, length};
  return {{"input_ids", init::uniform(1000, 20000)(sizes, 0).castTo(DType::i64)},
          {"attention_mask", Tensor::ones(DType::i64, sizes)},
          {"token_type_ids", Tensor::zeros(DType::i64, sizes)}};
}

}  // namespace dodiff::bench
