#include "runtime/jit/block_loop.h"

#include <algorithm>

#include "graph/support/lists.h"
#include "graph/tensor/memory.h"
#include "runtime/kernel_support/images.h"

namespace dodiff::jit {
namespace {

/// The axes of the rows are merged where all operands allow it. That of the columns stays apart.
IterationSpace spaceOf(const Graph& body, std::span<const Layout> inputs, const Layout& result, size_t columnAxis) {
  const ValueIds values = joined(body.inputs(), body.outputs());
  std::vector<size_t> rowAxes = withAxisLast(result.rank(), columnAxis);
  rowAxes.pop_back();
  const int64_t columns = result.sizes[columnAxis];
  std::vector<Layout> rows;
  Sizes columnStrides;
  for (size_t i = 0; i < values.size(); ++i) {
    const Layout layout = (i < inputs.size() ? inputs[i] : result).broadcastTo(result.sizes);
    rows.push_back(layout.permuted(rowAxes));
    // A single column has no true stride. Only an operand with the stride 1 is stored, or is read for each element.
    const bool varies = i >= inputs.size() || elementCount(inputs[i].sizes) > 1;
    columnStrides.push_back(columns == 1 ? int64_t{varies} : layout.strides[columnAxis]);
  }
  coalesce(rows);

  std::vector<Stream> streams;
  for (size_t i = 0; i < values.size(); ++i) {
    streams.push_back({joined(rows[i].strides, std::array{columnStrides[i]}), body.type(values[i]).dtype});
  }
  return {joined(rows[0].sizes, std::array{columns}), std::move(streams)};
}

}  // namespace

BlockLoop::BlockLoop(const Graph& body, std::span<const Layout> inputs, const Layout& result, size_t columnAxis,
                     CodeCache& cache)
    : inputCount_(inputs.size()),
      space_(spaceOf(body, inputs, result, columnAxis)),
      rowsAreContiguous_(std::ranges::all_of(
          space_.streams,
          [&](const Stream& stream) { return stream.rowStride() == stream.columnStride() * space_.columns(); })),
      code_(cache.get(body, space_.streams, bestBackend())) {
  for (size_t output = 0; output < body.outputs().size() && !outputInPlace_; ++output) {
    const size_t stream = inputCount_ + 1 + output;
    if (space_.streams[stream].dtype == space_.streams[inputCount_].dtype &&
        loadsBeforeStore(code_->program, inputCount_, stream))
      outputInPlace_ = output;
  }
}

size_t BlockLoop::cursorBytes() const { return alignUp(space_.streams.size() * sizeof(Cursor)); }

size_t BlockLoop::scratchBytes() const { return cursorBytes() + alignUp(code_->compiled->scratchBytes()); }

void BlockLoop::run(Interval rows, Interval columns, const Addresses& addresses, std::byte* scratch) const {
  auto* cursors = reinterpret_cast<Cursor*>(scratch);
  const bool isOneLine = rowsAreContiguous_ && columns.size() == space_.columns();
  for (int64_t row = rows.begin; row < rows.end && columns.size() > 0;) {
    // The rows are equally far apart only along the innermost of their axes.
    const int64_t count = std::min(rows.end - row, space_.rows() - (row % space_.rows()));
    locate(row, columns.begin, addresses, cursors);
    code_->compiled->run(cursors, isOneLine ? 1 : count, columns.size() * (isOneLine ? count : 1),
                         scratch + cursorBytes());
    row += count;
  }
}

void BlockLoop::locate(int64_t row, int64_t column, const Addresses& addresses, Cursor* cursors) const {
  for (size_t i = 0; const Stream& stream : space_.streams) {
    int64_t offset = column * stream.columnStride();
    int64_t rest = row;
    for (size_t axis = space_.sizes.size() - 2; axis > 0; rest /= space_.sizes[axis--]) {
      offset += rest % space_.sizes[axis] * stream.strides[axis];
    }
    offset += rest * stream.strides[0];
    std::byte* start = i < inputCount_    ? addresses.inputs[i]
                       : i == inputCount_ ? addresses.result
                                          : addresses.outputs[i - inputCount_ - 1];
    cursors[i++] = {start + (offset * stream.elementBytes()), stream.rowStride() * stream.elementBytes()};
  }
}

}  // namespace dodiff::jit
