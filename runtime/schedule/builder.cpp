#include "runtime/schedule/builder.h"

#include <algorithm>

#include "graph/support/fail.h"
#include "runtime/schedule/copy.h"
#include "runtime/schedule/liveness.h"

namespace dodiff {
namespace {

size_t bytesOf(DType dtype, const Sizes& sizes) {
  const auto count = static_cast<size_t>(elementCount(sizes));
  if (count > PTRDIFF_MAX / byteSize(dtype)) fail("{} has too many elements", Type{dtype, toShape(sizes)});
  return count * byteSize(dtype);
}

}  // namespace

Array ScheduleBuilder::add(Buffer buffer, DType dtype, Layout layout) {
  buffer.bytes = bytesOf(dtype, layout.sizes);
  schedule_.buffers.push_back(std::move(buffer));
  return {static_cast<BufferId>(schedule_.buffers.size() - 1), dtype, std::move(layout)};
}

Array ScheduleBuilder::input(size_t index, const Type& type) {
  return add({.kind = Buffer::Kind::input, .position = index}, type.dtype, Layout::rowMajor(type.sizes()));
}

Array ScheduleBuilder::constant(const Tensor& tensor) {
  return add({.kind = Buffer::Kind::constant, .constant = tensor}, tensor.dataType(), Layout::rowMajor(tensor.shape()));
}

Array ScheduleBuilder::variable(const std::shared_ptr<StoredVariable>& variable) {
  const Tensor& value = variable->value();
  return add({.kind = Buffer::Kind::variable, .variable = variable}, value.dataType(), Layout::rowMajor(value.shape()));
}

Array ScheduleBuilder::allocate(DType dtype, Layout layout) { return add({}, dtype, std::move(layout)); }

void ScheduleBuilder::emit(Kernel kernel, Arrays inputs, Arrays outputs) {
  const bool invariant = std::ranges::all_of(inputs, [&](const Array& array) { return isInvariant(array); });
  for (const Array& output : outputs) {
    schedule_.buffers[output.buffer].kind = invariant ? Buffer::Kind::derived : Buffer::Kind::temporary;
  }
  (invariant ? schedule_.prelude : schedule_.steps)
      .push_back({std::move(kernel), std::move(inputs), std::move(outputs), node});
}

Array ScheduleBuilder::inLayout(const Array& array, const Layout& layout) {
  Layout moved = layout;
  moved.offset = array.layout.offset;
  if (sameAddresses(array.layout, moved)) return array.with(moved);
  for (auto [known, end] = copies_.equal_range(array.buffer); known != end; ++known) {
    const auto& [source, copy] = known->second;
    if (source == array.layout && copy.layout == layout) return copy;
  }
  Array result = allocate(array.dtype, layout);
  emit(copyKernel(array.dtype, {{array.layout, layout}}, threads()), {array}, {result});
  copies_.emplace(array.buffer, std::pair(array.layout, result));
  return result;
}

/// A copy that each run makes, even of an invariant array.
Array ScheduleBuilder::copy(const Array& array, const Layout& layout) {
  Array result = allocate(array.dtype, layout);
  schedule_.steps.push_back({copyKernel(array.dtype, {{array.layout, layout}}, threads()), {array}, {result}});
  return result;
}

bool ScheduleBuilder::isWholeTemporary(const Array& array) const {
  const Buffer& buffer = schedule_.buffers[array.buffer];
  return buffer.kind == Buffer::Kind::temporary && array.layout.isRowMajor() &&
         buffer.bytes == bytesOf(array.dtype, array.sizes());
}

Schedule ScheduleBuilder::finish(Arrays results, std::span<const Donation> donations) {
  std::vector<Buffer>& buffers = schedule_.buffers;
  const auto deliver = [&](size_t index, const Array& array) {
    const Array written = isWholeTemporary(array) ? array : copy(array, Layout::rowMajor(array.sizes()));
    buffers[written.buffer].kind = Buffer::Kind::output;
    buffers[written.buffer].position = index;
    return written;
  };
  for (size_t i = 0; i < results.size(); ++i) results[i] = deliver(i, results[i]);

  // An output that would destroy an input while that is still needed waits in the arena until the end.
  std::map<size_t, BufferId> inputs;
  for (BufferId id = 0; id < buffers.size(); ++id) {
    if (buffers[id].kind == Buffer::Kind::input) inputs[buffers[id].position] = id;
  }
  const Liveness liveness(schedule_);
  for (const Donation& donation : donations) {
    const Array& result = results[donation.output];
    if (liveness.mayReplace(result.buffer, inputs.at(donation.input))) continue;
    deliver(donation.output, result);
    buffers[result.buffer].kind = Buffer::Kind::temporary;
  }
  return std::move(schedule_);
}

}  // namespace dodiff
