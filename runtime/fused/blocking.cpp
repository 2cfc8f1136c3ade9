#include "runtime/fused/blocking.h"

#include <algorithm>

namespace dodiff::fused {
namespace {

/// Instructions times elements: about as long as it takes to wake a thread, twice over.
constexpr int64_t kLeastWorkOfThread = 100'000;
/// Parts differ by up to one block.
constexpr int64_t kBlocksForBalance = 16;

/// These bound how many floats are summed in single precision.
constexpr int64_t kMaxReducedRows = 128;
constexpr int64_t kMaxReducedColumns = 8192;

/// A block that passes through scratch memory has to stay in the first-level cache.
constexpr int64_t kMaxBufferedElements = 4096;
/// With this many rows, a transposed input is read in whole cache lines.
constexpr int64_t kLeastBufferedRows = 32;

int64_t usefulThreads(const Space& space, const Program& program) {
  const int64_t lanes = elementCount(space.sizes) / space.columns() * padToLanes(space.columns());
  return lanes * costOf(program) / kLeastWorkOfThread;
}

bool isBuffered(const Stream& stream) {
  return stream.isStaged() || (stream.fold && stream.rowStride() != 0 && stream.columnStride() != 0);
}

/// The size of the pieces when `size` is cut evenly into as few as `limit` allows.
int64_t evenPiece(int64_t size, int64_t limit) { return divideUp(size, divideUp(size, std::max<int64_t>(limit, 1))); }

}  // namespace

Blocking::Blocking(const Space& space, const Program& program, int maxThreads)
    : rows(space.rows()), columns(space.columns()), counts(space.sizes) {
  int64_t threads = std::clamp<int64_t>(usefulThreads(space, program), 1, std::max(maxThreads, 1));
  int64_t elements = elementCount(space.sizes) / (threads > 1 ? threads * kBlocksForBalance : 1);
  if (std::ranges::any_of(space.streams, [](const Stream& stream) { return stream.fold.has_value(); })) {
    rows = std::min(rows, kMaxReducedRows);
    columns = std::min(columns, kMaxReducedColumns);
  }
  if (std::ranges::any_of(space.streams, isBuffered)) {
    elements = std::min(elements, kMaxBufferedElements);
    columns = std::min(columns, kMaxBufferedElements / std::min(rows, kLeastBufferedRows));
  }
  columns = std::min(space.columns(), padToLanes(evenPiece(space.columns(), std::min(columns, elements))));
  rows = evenPiece(space.rows(), std::min(rows, elements / columns));

  counts[counts.size() - 2] = divideUp(space.rows(), rows);
  counts.back() = divideUp(space.columns(), columns);
  blocks = elementCount(counts);

  // Each part keeps totals of its own, and all of them together should not outweigh the loop's elements.
  for (const Stream& stream : space.streams) {
    if (!stream.fold || blocksFinish(stream, *this)) continue;
    threads = std::min(threads, elementCount(space.sizes) / resultCount(stream, space));
  }
  parts = static_cast<int>(std::min(threads, blocks));
}

bool blocksFinish(const Stream& reduction, const Blocking& blocking) {
  for (size_t axis = 0; axis < blocking.counts.size(); ++axis) {
    if (reduction.strides[axis] == 0 && blocking.counts[axis] > 1) return false;
  }
  return reduction.rowStride() != 0 || reduction.columnStride() != 0 || blocking.rows == 1;
}

int64_t resultCount(const Stream& output, const Space& space) {
  int64_t count = 1;
  for (size_t axis = 0; axis < space.sizes.size(); ++axis) count *= output.strides[axis] == 0 ? 1 : space.sizes[axis];
  return count;
}

}  // namespace dodiff::fused
