#pragma once

#include <bit>
#include <cstddef>
#include <memory>
#include <span>

#include <dodiff/tensor.h>

namespace dodiff {

static_assert(std::endian::native == std::endian::little, "files hold tensors as they lie in memory");

/// The bytes that such a tensor takes. Throws if that overflows or a size is negative.
size_t byteCount(DType dtype, const Sizes& shape);

/// Throws unless such a tensor takes that many bytes.
void checkByteCount(DType dtype, const Sizes& shape, size_t bytes);

/// The type that takes a file's bytes as they are: a bool there may be any byte.
inline DType storedType(DType dtype) { return dtype == DType::boolean ? DType::u8 : dtype; }

/// A tensor from a file's bytes, in which any byte other than 0 is a true bool. It shares them if an `owner` keeps them
/// alive and they are aligned. Throws, before it allocates, if they are too many or too few.
Tensor tensorFromBytes(DType dtype, const Sizes& shape, std::span<const std::byte> bytes,
                       std::shared_ptr<const void> owner = nullptr);

}  // namespace dodiff
