#pragma once

#include <cstddef>
#include <cstdint>

#include "runtime/fused/blocking.h"
#include "runtime/fused/kernel.h"
#include "runtime/fused/space.h"

namespace dodiff::fused {

/// Whether a kernel needs a copy of the stream, in which the elements of each line are neighbours.
bool needsStaging(const Stream& stream, const Blocking& blocking);

size_t stagingBytes(const Stream& input, const Blocking& blocking);

/// Makes that copy in `buffer`, for the lines that begin at `source`.
Cursor stage(const Stream& input, const Blocking& blocking, const std::byte* source, Extent extent, std::byte* buffer);

}  // namespace dodiff::fused
