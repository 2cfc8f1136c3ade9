#pragma once

#include <cstdint>

#include "runtime/jit/iteration_space.h"
#include "runtime/jit/program.h"
#include "runtime/schedule/chunks.h"

namespace dodiff::jit {

/// The most rows whose elements are summed in single precision.
inline constexpr int64_t kMaxReducedRows = 128;

struct Extent {
  int64_t rows;
  int64_t columns;
};

/// How a space is cut into blocks, which are numbered in row-major order, and those into one chunk for each thread.
struct Blocking {
  Blocking(const IterationSpace& space, const Program& program, int maxThreads);

  /// The number of the chunk's first block. It may be asked for the chunk after the last.
  int64_t firstBlock(int64_t chunk) const { return blocks * chunk / chunks; }

  /// A block's size, except at the far edges.
  int64_t rows = 1;
  int64_t columns = 1;
  /// A kernel takes this many short rows as one line, if no stream can tell them apart but by repeating its elements.
  int64_t rowsPerLine = 1;
  /// The number of blocks along each axis, and in all.
  Sizes counts;
  int64_t blocks = 1;
  int chunks = 1;
};

/// Whether each element of a reduction's result comes from a single block, and from a single value that it leaves.
bool isFinalPerBlock(const Stream& reduction, const Blocking& blocking);

/// Instructions times lanes.
int64_t workOf(const IterationSpace& space, const Program& program);
/// How many threads that much work is worth.
int threadsFor(int64_t work, int maxThreads);

constexpr int64_t padToLanes(int64_t count) { return divideUp(count, kMaxLanes) * kMaxLanes; }

}  // namespace dodiff::jit
