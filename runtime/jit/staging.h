#pragma once

#include <cstddef>
#include <cstdint>

#include "runtime/jit/blocking.h"
#include "runtime/jit/kernel.h"
#include "runtime/jit/space.h"

namespace dodiff::jit {

/// Whether a kernel needs a copy of the stream, in which the elements of each line are neighbours.
bool needsStaging(const Stream& stream, const Blocking& blocking);

size_t stagingBytes(const Stream& input, const Blocking& blocking);

/// Makes that copy in `buffer`, for the lines that begin at `source`.
Cursor stage(const Stream& input, const Blocking& blocking, const std::byte* source, Extent extent, std::byte* buffer);

}  // namespace dodiff::jit
