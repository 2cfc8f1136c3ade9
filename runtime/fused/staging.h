#pragma once

#include <cstddef>
#include <cstdint>

#include "runtime/fused/blocking.h"
#include "runtime/fused/kernel.h"
#include "runtime/fused/space.h"

namespace dodiff::fused {

size_t stagingBytes(const Stream& input, const Blocking& blocking);

/// Copies the block of an input that begins at `source` to `buffer`, with each row's elements as neighbours.
Cursor stage(const Stream& input, const std::byte* source, int64_t rows, int64_t columns, std::byte* buffer);

}  // namespace dodiff::fused
