#pragma once

#include <cstdint>

#include "runtime/jit/iteration_space.h"
#include "runtime/jit/program.h"
#include "runtime/schedule/chunks.h"

namespace dodiff::jit {

/// A reduction adds up at most this many rows in its own type before it moves on to f64. That bounds the rounding error
/// of long f32 sums.
inline constexpr int64_t kMaxReducedRows = 128;

/// The size of a block.
struct BlockSize {
  int64_t rows;
  int64_t columns;
};

/// Loop tiling: cuts the last two axes of an iteration space into blocks. The blocks are numbered in row-major order,
/// and each thread runs a chunk of consecutive ones.
struct Blocking {
  Blocking(const IterationSpace& space, const Program& program, int maxThreads);

  /// The number of the chunk's first block. `firstBlock(chunks)` is the end of the last chunk.
  int64_t firstBlock(int64_t chunk) const { return blocks * chunk / chunks; }

  /// A block's size, except at the far edges.
  int64_t rows = 1;
  int64_t columns = 1;
  /// Loop collapsing for short rows, which would leave vectors part empty: this many rows are joined into a *line*,
  /// which the compiled program takes as one long row. That needs each stream to be either contiguous from row to row,
  /// or the same in all rows, as a bias is. Such a row is then packed, repeated to the length of a line.
  int64_t rowsPerLine = 1;
  /// The number of blocks along each axis, and in all.
  Sizes counts;
  int64_t blocks = 1;
  int chunks = 1;
};

/// Whether a block computes its elements of a reduction's result completely. If not, several blocks or rows leave
/// partial results for one element, which a `Reducer` has to combine.
bool isFinalPerBlock(const Stream& reduction, const Blocking& blocking);

/// The cost of a loop: its instructions per element times its elements, with rows padded to whole vectors.
int64_t workOf(const IterationSpace& space, const Program& program);
/// The least such work for one thread. It takes about twice as long as waking the thread.
inline constexpr double kLoopWorkPerThread = 1e5;

/// Rounds up to whole vectors of any backend.
constexpr int64_t padToLanes(int64_t count) { return roundUp(count, kMaxLanes); }

}  // namespace dodiff::jit
