#include "tools/bench/models.h"

#include <fmt/format.h>

namespace dodiff::bench {

std::optional<SameDiff> pretrained(const std::string& name) {
  const std::filesystem::path build = std::filesystem::canonical("/proc/self/exe").parent_path().parent_path();
  const std::filesystem::path path = build / "models" / name / "model.onnx";
  if (std::filesystem::exists(path)) return SameDiff::load(path);
  fmt::println("  {} is skipped: `./dev test-peers` fetches it", name);
  return std::nullopt;
}

TensorMap sentences(int64_t count, int64_t length) {
  const Sizes sizes = {count, length};
  return {{"input_ids", init::uniform(1000, 20000)(sizes, 0).castTo(DType::i64)},
          {"attention_mask", Tensor::ones(DType::i64, sizes)},
          {"token_type_ids", Tensor::zeros(DType::i64, sizes)}};
}

}  // namespace dodiff::bench
