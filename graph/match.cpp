#include "graph/match.h"

#include <algorithm>

#include "graph/infer.h"

namespace dodiff {

std::optional<Tensor> splatValue(const Value& value) {
  const std::optional<Tensor>& tensor = value.constant;
  if (!tensor || tensor->size() == 0 || tensor->size() > kMaxInferredElements) return std::nullopt;
  const std::span<const std::byte> bytes = tensor->bytes();
  const size_t width = byteSize(tensor->dataType());
  // All elements are equal if each equals the next.
  if (!std::ranges::equal(bytes.subspan(width), bytes.first(bytes.size() - width))) return std::nullopt;
  return Tensor::borrowBytes(tensor->dataType(), {}, bytes.first(width)).clone();
}

}  // namespace dodiff
