#include "runtime/jit/sweep.h"

#include <algorithm>
#include <utility>

#include "graph/tensor/memory.h"
#include "graph/threads/parallel.h"
#include "runtime/jit/staging.h"

namespace dodiff::jit {
namespace {

/// Fewer totals than this are merged sooner than threads wake.
constexpr int64_t kLeastTotalsForThreads = 16384;

}  // namespace

Sweep::Sweep(Space space, Program program, const LoopOptions& options, const Banding& banding)
    : space_(std::move(space)),
      program_(std::move(program)),
      blocking_(space_, program_, options.threads),
      backend_(backendFor(program_, options.backend)),
      kernel_(kernelFor(program_, backend_)),
      unitElements_(elementCount(space_.sizes) / std::max<int64_t>(banding.units, 1)) {
  for (size_t i = 0; const Stream& stream : space_.streams) {
    const bool isCut = banding.units > 0 && space_.unitsOf(stream) % banding.units == 0;
    steps_.push_back({stream.rowStride(), stream.columnStride(), isCut ? space_.countOf(stream) / banding.units : 0,
                      stream.elementBytes()});
    if (stream.fold) reductions_.emplace_back(i, Reduction(stream, blocking_, totalCount(i, banding)));
    if (needsStaging(stream, blocking_)) staged_.push_back(i);
    ++i;
  }
  layOutScratch();
}

int64_t Sweep::totalCount(size_t stream, const Banding& banding) const {
  const bool finishes = blocksFinish(space_.streams[stream], blocking_);
  if (steps_[stream].unit != 0) return finishes ? 0 : steps_[stream].unit * banding.unitsPerBand;
  return finishes && banding.units == 0 ? 0 : space_.countOf(space_.streams[stream]);
}

void Sweep::layOutScratch() {
  const auto reserve = [&](size_t bytes) { return std::exchange(offsets_.end, alignUp(offsets_.end + bytes)); };
  offsets_.cursors = reserve(steps_.size() * sizeof(Cursor));
  offsets_.firsts = reserve(steps_.size() * sizeof(int64_t));
  offsets_.kernel = reserve(kernel_->scratchBytes());
  offsets_.streams.resize(steps_.size());
  for (const size_t i : staged_) offsets_.streams[i] = reserve(stagingBytes(space_.streams[i], blocking_));
  for (const auto& [i, reduction] : reductions_) offsets_.streams[i] = reserve(reduction.scratchBytes());
}

bool Sweep::mayOverwrite(size_t written, size_t read) const {
  const Stream& output = space_.streams[written];
  const Stream& input = space_.streams[read];
  if (output.fold || output.elementBytes() != input.elementBytes() || output.strides != input.strides) return false;

  const std::vector<Instruction>& code = program_.code;
  const auto store = std::ranges::find_if(
      code, [&](const Instruction& step) { return step.opcode == Opcode::store && step.immediate == written; });
  return std::none_of(store, code.end(),
                      [&](const Instruction& step) { return step.opcode == Opcode::load && step.immediate == read; });
}

void Sweep::beginPart(std::byte* scratch) const {
  for (const auto& [i, reduction] : reductions_) {
    if (steps_[i].unit == 0) reduction.begin(scratch + offsets_.streams[i]);
  }
}

void Sweep::runBlocks(int64_t begin, int64_t end, Operands operands, std::byte* scratch) const {
  const int64_t across = blocking_.counts.back();
  const int64_t down = blocking_.counts[blocking_.counts.size() - 2];
  for (int64_t block = begin; block < end; ++block) {
    const int64_t row = block / across % down * blocking_.rows;
    const int64_t column = block % across * blocking_.columns;
    const Extent extent{std::min(blocking_.rows, space_.rows() - row),
                        std::min(blocking_.columns, space_.columns() - column)};
    runBlock({block / across / down, row, column, extent}, operands, scratch);
  }
}

void Sweep::runBand(int64_t firstUnit, int64_t units, Operands operands, std::byte* scratch) const {
  for (const auto& [i, reduction] : reductions_) {
    if (steps_[i].unit != 0) reduction.begin(scratch + offsets_.streams[i]);
  }
  const int64_t width = space_.columns();
  // A band may begin and end within a row.
  for (int64_t next = firstUnit * unitElements_, end = next + (units * unitElements_); next < end;) {
    const int64_t row = next / width % space_.rows();
    const int64_t left = next % width;
    const int64_t right = std::min(width, left + end - next);
    const int64_t rows =
        right - left < width ? 1 : std::min({blocking_.rows, space_.rows() - row, (end - next) / width});
    for (int64_t column = left; column < right; column += blocking_.columns) {
      const Extent extent{rows, std::min(blocking_.columns, right - column)};
      runBlock({next / width / space_.rows(), row, column, extent, firstUnit}, operands, scratch);
    }
    next += rows * (right - left);
  }
  for (const auto& [i, reduction] : reductions_) {
    if (steps_[i].unit == 0) continue;
    std::byte* memory = scratch + offsets_.streams[i];
    reduction.flush(memory, operands[i]);
    if (reduction.totalCount() > 0) reduction.merge(memory, 1, 0, 0, units * steps_[i].unit, operands[i]);
  }
}

void Sweep::endPart(Operands operands, std::byte* scratch) const {
  for (const auto& [i, reduction] : reductions_) {
    if (steps_[i].unit == 0) reduction.flush(scratch + offsets_.streams[i], operands[i]);
  }
}

void Sweep::mergeParts(Operands operands, std::byte* scratch, int parts, size_t partStride) const {
  for (const auto& [i, reduction] : reductions_) {
    const int64_t count = reduction.totalCount();
    if (count == 0 || steps_[i].unit != 0) continue;
    const int shares = count < kLeastTotalsForThreads ? 1 : parts;
    parallelFor(shares, [&, i = i, &reduction = reduction](int share) {
      reduction.merge(scratch + offsets_.streams[i], parts, partStride, count * share / shares,
                      count * (share + 1) / shares, operands[i]);
    });
  }
}

/// Finds, for each stream, the place of the block's first element.
void Sweep::locate(const Block& block, int64_t* firsts) const {
  for (size_t i = 0; const Steps& steps : steps_) {
    firsts[i++] = (block.row * steps.row) + (block.column * steps.column) - (block.firstUnit * steps.unit);
  }
  size_t axis = space_.sizes.size() - 2;
  for (int64_t plane = block.plane; plane != 0; plane /= space_.sizes[axis]) {
    const int64_t index = plane % space_.sizes[--axis];
    for (size_t i = 0; const Stream& stream : space_.streams) firsts[i++] += index * stream.strides[axis];
  }
}

void Sweep::runBlock(Block block, Operands operands, std::byte* scratch) const {
  const int64_t perLine = blocking_.rowsPerLine;
  if (perLine == 1) return runLines(block, operands, scratch);
  const auto [rows, columns] = block.extent;
  block.extent = {rows / perLine, perLine * columns};
  if (block.extent.rows > 0) runLines(block, operands, scratch);
  block.row += block.extent.rows * perLine;
  block.extent = {1, rows % perLine * columns};
  if (block.extent.columns > 0) runLines(block, operands, scratch);
}

/// The block's extent counts lines and their elements.
void Sweep::runLines(const Block& block, Operands operands, std::byte* scratch) const {
  auto* cursors = reinterpret_cast<Cursor*>(scratch + offsets_.cursors);
  auto* firsts = reinterpret_cast<int64_t*>(scratch + offsets_.firsts);
  locate(block, firsts);
  for (size_t i = 0; const Steps& steps : steps_) {
    cursors[i] = {operands[i] + (firsts[i] * steps.bytes), steps.row * blocking_.rowsPerLine * steps.bytes};
    ++i;
  }
  for (const size_t i : staged_) {
    cursors[i] = stage(space_.streams[i], blocking_, cursors[i].address, block.extent, scratch + offsets_.streams[i]);
  }
  for (const auto& [i, reduction] : reductions_) {
    cursors[i] = reduction.beginBlock(firsts[i], block.extent, scratch + offsets_.streams[i], operands[i]);
  }
  kernel_->run(cursors, block.extent.rows, block.extent.columns, scratch + offsets_.kernel);
}

}  // namespace dodiff::jit
