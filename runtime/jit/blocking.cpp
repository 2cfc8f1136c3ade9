#include "runtime/jit/blocking.h"

#include <algorithm>
#include <numeric>

namespace dodiff::jit {
namespace {

/// Blocks for each thread. Chunks differ by up to one block, so more blocks balance the load better.
constexpr int64_t kBlocksForBalance = 16;

/// As `kMaxReducedRows`, for the elements of one row.
constexpr int64_t kMaxReducedColumns = 8192;

/// A block that is packed, or whose partial results are buffered, has to fit the L1 cache.
constexpr int64_t kMaxBufferedElements = 4096;
/// Many such blocks share this many elements, but each keeps enough to repay a call of the program.
constexpr int64_t kMaxElementsInBuffers = 2 * kMaxBufferedElements;
constexpr int64_t kLeastBufferedElements = 256;
/// With this many rows, a transposed input is read in whole cache lines.
constexpr int64_t kLeastBufferedRows = 32;

/// Shorter rows are joined into lines. Alone, they spend much of their time on loop overhead, tails and the latency of
/// row totals.
constexpr int64_t kShortRow = 64;
constexpr int64_t kLeastLine = 128;
/// Fewer lines do not repay the packing of the operands that repeat.
constexpr int64_t kLeastLines = 8;

int64_t rowsPerLineIn(const IterationSpace& space) {
  const int64_t columns = space.columns();
  const auto isContiguousOrRepeats = [&](const Stream& stream) {
    const bool isContiguous = stream.rowStride() == columns && stream.columnStride() == 1 && !stream.reduceOp;
    return isContiguous || (stream.rowStride() == 0 && !stream.isStrided());
  };
  if (columns >= kShortRow || !std::ranges::all_of(space.streams, isContiguousOrRepeats)) return 1;
  const int64_t period = std::lcm(columns, kMaxLanes);
  const int64_t rows = divideUp(kLeastLine, period) * period / columns;
  return space.rows() < rows * kLeastLines ? 1 : rows;
}

/// Whether a whole block of the stream goes through scratch memory: as a packed input, or as partial results.
bool isBuffered(const Stream& stream) {
  return stream.rowStride() != 0 && (stream.isStrided() || (stream.reduceOp && stream.columnStride() != 0));
}

/// The most elements for each of that many buffers.
int64_t bufferedElements(int64_t buffers) {
  return std::clamp(kMaxElementsInBuffers / buffers, kLeastBufferedElements, kMaxBufferedElements);
}

}  // namespace

Blocking::Blocking(const IterationSpace& space, const Program& program, int maxThreads)
    : rows(space.rows()), columns(space.columns()), rowsPerLine(rowsPerLineIn(space)), counts(space.sizes) {
  int64_t threads = threadsFor(workOf(space, program), kLoopWorkPerThread, maxThreads);
  int64_t elements = elementCount(space.sizes) / (threads > 1 ? threads * kBlocksForBalance : 1);
  if (std::ranges::any_of(space.streams, [](const Stream& stream) { return stream.reduceOp.has_value(); })) {
    rows = std::min(rows, kMaxReducedRows * rowsPerLine);
    columns = std::min(columns, kMaxReducedColumns);
  }
  if (const int64_t buffers = std::ranges::count_if(space.streams, isBuffered); buffers > 0) {
    elements = std::min(elements, bufferedElements(buffers));
    columns = std::min(columns, kMaxBufferedElements / std::min(rows, kLeastBufferedRows));
  }
  // Of a strided input whose rows are all the same, one row is packed.
  if (const int64_t packed = std::ranges::count_if(space.streams, &Stream::isStrided); packed > 0)
    columns = std::min(columns, bufferedElements(packed));
  columns = std::min(space.columns(), evenBlock(space.columns(), std::min(columns, elements), kMaxLanes));
  rows = evenBlock(space.rows(), std::min(rows, elements / columns), 1);
  if (rows < rowsPerLine) rowsPerLine = 1;
  rows = divideUp(rows, rowsPerLine) * rowsPerLine;

  counts[counts.size() - 2] = divideUp(space.rows(), rows);
  counts.back() = divideUp(space.columns(), columns);
  blocks = elementCount(counts);

  // Each chunk has its own f64 copy of such a result. Merging the copies should cost no more than the loop itself.
  for (const Stream& stream : space.streams) {
    if (!stream.reduceOp || isFinalPerBlock(stream, *this)) continue;
    threads = std::min(threads, elementCount(space.sizes) / space.countOf(stream));
  }
  chunks = static_cast<int>(std::min(threads, blocks));
}

bool isFinalPerBlock(const Stream& reduction, const Blocking& blocking) {
  if (blocking.rowsPerLine > 1) return false;
  for (size_t axis = 0; axis < blocking.counts.size(); ++axis) {
    if (reduction.strides[axis] == 0 && blocking.counts[axis] > 1) return false;
  }
  return reduction.rowStride() != 0 || reduction.columnStride() != 0 || blocking.rows == 1;
}

int64_t workOf(const IterationSpace& space, const Program& program) {
  const int64_t elements = elementCount(space.sizes);
  const int64_t lanes = rowsPerLineIn(space) > 1 ? elements : elements / space.columns() * padToLanes(space.columns());
  return lanes * costOf(program);
}

}  // namespace dodiff::jit
