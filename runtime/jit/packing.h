#pragma once

// Packing, as in BLAS: the compiled program reads only contiguous rows, so the current block of any other input is
// first copied to scratch memory.

#include <cstddef>
#include <cstdint>

#include "runtime/jit/backend.h"
#include "runtime/jit/blocking.h"
#include "runtime/jit/iteration_space.h"

namespace dodiff::jit {

/// True for a strided stream, and for a row that has to be repeated to fill a line (`Blocking::rowsPerLine`).
bool needsPacking(const Stream& stream, const Blocking& blocking);

size_t packedBytes(const Stream& input, const Blocking& blocking);

/// Copies the block that begins at `source` to `buffer`, and returns the cursor for the copy.
Cursor packBlock(const Stream& input, const Blocking& blocking, const std::byte* source, BlockSize extent,
                 std::byte* buffer);

}  // namespace dodiff::jit
