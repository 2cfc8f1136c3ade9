#pragma once

#include <cstddef>
#include <cstdint>

#include "runtime/jit/backend.h"
#include "runtime/jit/blocking.h"
#include "runtime/jit/iteration_space.h"

namespace dodiff::jit {

/// Whether a kernel needs a copy of the stream, in which the elements of each line are neighbours.
bool needsPacking(const Stream& stream, const Blocking& blocking);

size_t packedBytes(const Stream& input, const Blocking& blocking);

/// Makes that copy in `buffer`, for the lines that begin at `source`.
Cursor packBlock(const Stream& input, const Blocking& blocking, const std::byte* source, Extent extent,
                 std::byte* buffer);

}  // namespace dodiff::jit
