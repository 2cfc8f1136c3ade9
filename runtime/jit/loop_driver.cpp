#include "runtime/jit/loop_driver.h"

#include <algorithm>
#include <utility>

#include "graph/tensor/memory.h"
#include "graph/threads/parallel.h"
#include "runtime/jit/packing.h"

namespace dodiff::jit {
namespace {

/// One thread merges fewer totals than this before others would wake.
constexpr int64_t kLeastTotalsForThreads = 16384;

}  // namespace

LoopDriver::LoopDriver(IterationSpace space, std::shared_ptr<const LoopCode> code, int threads,
                       const StripMining& strips)
    : space_(std::move(space)),
      code_(std::move(code)),
      blocking_(space_, code_->program, threads),
      unitElements_(elementCount(space_.sizes) / std::max<int64_t>(strips.units, 1)) {
  for (size_t i = 0; const Stream& stream : space_.streams) {
    const bool isCut = strips.units > 0 && space_.unitsOf(stream) % strips.units == 0;
    strides_.push_back({stream.rowStride(), stream.columnStride(), isCut ? space_.countOf(stream) / strips.units : 0,
                        stream.elementBytes()});
    if (stream.reduceOp) reducers_.emplace_back(i, Reducer(stream, blocking_, totalCount(i, strips)));
    if (needsPacking(stream, blocking_)) packed_.push_back(i);
    ++i;
  }
  layOutScratch();
}

int64_t LoopDriver::totalCount(size_t stream, const StripMining& strips) const {
  const bool finishes = isFinalPerBlock(space_.streams[stream], blocking_);
  if (strides_[stream].unit != 0) return finishes ? 0 : strides_[stream].unit * strips.unitsPerStrip;
  return finishes && strips.units == 0 ? 0 : space_.countOf(space_.streams[stream]);
}

void LoopDriver::layOutScratch() {
  const auto reserve = [&](size_t bytes) { return std::exchange(offsets_.end, alignUp(offsets_.end + bytes)); };
  offsets_.cursors = reserve(strides_.size() * sizeof(Cursor));
  offsets_.firsts = reserve(strides_.size() * sizeof(int64_t));
  offsets_.program = reserve(code_->compiled->scratchBytes());
  offsets_.streams.resize(strides_.size());
  for (const size_t i : packed_) offsets_.streams[i] = reserve(packedBytes(space_.streams[i], blocking_));
  for (const auto& [i, reducer] : reducers_) offsets_.streams[i] = reserve(reducer.scratchBytes());
}

bool LoopDriver::mayOverwrite(size_t written, size_t read) const {
  const Stream& output = space_.streams[written];
  const Stream& input = space_.streams[read];
  if (output.reduceOp || output.elementBytes() != input.elementBytes() || output.strides != input.strides) return false;
  return loadsBeforeStore(code_->program, read, written);
}

void LoopDriver::beginChunk(std::byte* scratch) const {
  for (const auto& [i, reducer] : reducers_) {
    if (strides_[i].unit == 0) reducer.begin(scratch + offsets_.streams[i]);
  }
}

void LoopDriver::runBlocks(int64_t begin, int64_t end, Operands operands, std::byte* scratch) const {
  const int64_t across = blocking_.counts.back();
  const int64_t down = blocking_.counts[blocking_.counts.size() - 2];
  for (int64_t block = begin; block < end; ++block) {
    const int64_t row = block / across % down * blocking_.rows;
    const int64_t column = block % across * blocking_.columns;
    const BlockSize extent{std::min(blocking_.rows, space_.rows() - row),
                           std::min(blocking_.columns, space_.columns() - column)};
    runBlock({block / across / down, row, column, extent}, operands, scratch);
  }
}

void LoopDriver::runStrip(int64_t firstUnit, int64_t units, Operands operands, std::byte* scratch) const {
  for (const auto& [i, reducer] : reducers_) {
    if (strides_[i].unit != 0) reducer.begin(scratch + offsets_.streams[i]);
  }
  const int64_t width = space_.columns();
  // A strip may begin and end within a row.
  for (int64_t next = firstUnit * unitElements_, end = next + (units * unitElements_); next < end;) {
    const int64_t row = next / width % space_.rows();
    const int64_t left = next % width;
    const int64_t right = std::min(width, left + end - next);
    const int64_t rows =
        right - left < width ? 1 : std::min({blocking_.rows, space_.rows() - row, (end - next) / width});
    for (int64_t column = left; column < right; column += blocking_.columns) {
      const BlockSize extent{rows, std::min(blocking_.columns, right - column)};
      runBlock({next / width / space_.rows(), row, column, extent, firstUnit}, operands, scratch);
    }
    next += rows * (right - left);
  }
  for (const auto& [i, reducer] : reducers_) {
    if (strides_[i].unit == 0) continue;
    std::byte* memory = scratch + offsets_.streams[i];
    reducer.flush(memory, operands[i]);
    if (reducer.totalCount() > 0) reducer.merge(memory, 1, 0, 0, units * strides_[i].unit, operands[i]);
  }
}

void LoopDriver::endChunk(Operands operands, std::byte* scratch) const {
  for (const auto& [i, reducer] : reducers_) {
    if (strides_[i].unit == 0) reducer.flush(scratch + offsets_.streams[i], operands[i]);
  }
}

void LoopDriver::mergeChunks(Operands operands, std::byte* scratch, int chunks, size_t chunkStride) const {
  for (const auto& [i, reducer] : reducers_) {
    const int64_t count = reducer.totalCount();
    if (count == 0 || strides_[i].unit != 0) continue;
    const int shares = count < kLeastTotalsForThreads ? 1 : chunks;
    parallelFor(shares, [&, i = i, &reducer = reducer](int share) {
      reducer.merge(scratch + offsets_.streams[i], chunks, chunkStride, count * share / shares,
                    count * (share + 1) / shares, operands[i]);
    });
  }
}

/// Finds, for each stream, the offset of the block's first element.
void LoopDriver::locate(const Block& block, int64_t* firsts) const {
  for (size_t i = 0; const Strides& strides : strides_) {
    firsts[i++] = (block.row * strides.row) + (block.column * strides.column) - (block.firstUnit * strides.unit);
  }
  size_t axis = space_.sizes.size() - 2;
  for (int64_t plane = block.plane; plane != 0; plane /= space_.sizes[axis]) {
    const int64_t index = plane % space_.sizes[--axis];
    for (size_t i = 0; const Stream& stream : space_.streams) firsts[i++] += index * stream.strides[axis];
  }
}

void LoopDriver::runBlock(Block block, Operands operands, std::byte* scratch) const {
  const int64_t perLine = blocking_.rowsPerLine;
  if (perLine == 1) return runLines(block, operands, scratch);
  const auto [rows, columns] = block.extent;
  block.extent = {rows / perLine, perLine * columns};
  if (block.extent.rows > 0) runLines(block, operands, scratch);
  block.row += block.extent.rows * perLine;
  block.extent = {1, rows % perLine * columns};
  if (block.extent.columns > 0) runLines(block, operands, scratch);
}

/// Calls the compiled program. Here the block's extent counts lines (`Blocking::rowsPerLine`) and the elements of one.
void LoopDriver::runLines(const Block& block, Operands operands, std::byte* scratch) const {
  auto* cursors = reinterpret_cast<Cursor*>(scratch + offsets_.cursors);
  auto* firsts = reinterpret_cast<int64_t*>(scratch + offsets_.firsts);
  locate(block, firsts);
  for (size_t i = 0; const Strides& strides : strides_) {
    cursors[i] = {operands[i] + (firsts[i] * strides.bytes), strides.row * blocking_.rowsPerLine * strides.bytes};
    ++i;
  }
  for (const size_t i : packed_) {
    cursors[i] =
        packBlock(space_.streams[i], blocking_, cursors[i].address, block.extent, scratch + offsets_.streams[i]);
  }
  for (const auto& [i, reducer] : reducers_) {
    cursors[i] = reducer.beginBlock(firsts[i], block.extent, scratch + offsets_.streams[i], operands[i]);
  }
  code_->compiled->run(cursors, block.extent.rows, block.extent.columns, scratch + offsets_.program);
}

}  // namespace dodiff::jit
