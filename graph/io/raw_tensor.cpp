#include "graph/io/raw_tensor.h"

#include <algorithm>

#include "graph/support/fail.h"
#include "graph/tensor/type.h"

namespace dodiff {

size_t byteCount(DType dtype, const Sizes& shape) {
  size_t bytes = 0;
  if (__builtin_mul_overflow(elementCount(shape), byteSize(dtype), &bytes)) {
    fail("{} has too many elements", Type{dtype, toShape(shape)});
  }
  return bytes;
}

void checkByteCount(DType dtype, const Sizes& shape, size_t bytes) {
  if (const size_t needed = byteCount(dtype, shape); bytes != needed) {
    fail("{} takes {} bytes, but there are {}", Type{dtype, toShape(shape)}, needed, bytes);
  }
}

Tensor tensorFromBytes(DType dtype, const Sizes& shape, std::span<const std::byte> bytes,
                       std::shared_ptr<const void> owner) {
  checkByteCount(dtype, shape, bytes.size());
  if (dtype == DType::boolean) return Tensor::borrowBytes(DType::u8, shape, bytes).castTo(dtype);
  const bool isAligned = reinterpret_cast<uintptr_t>(bytes.data()) % byteSize(dtype) == 0;
  if (owner && isAligned) return Tensor::borrowBytes(dtype, shape, bytes, std::move(owner));
  Tensor tensor = Tensor::uninitialized(dtype, shape);
  std::ranges::copy(bytes, tensor.mutableBytes().begin());
  return tensor;
}

}  // namespace dodiff
