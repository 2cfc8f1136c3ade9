#include "runtime/schedule/linker.h"

#include "runtime/schedule/liveness.h"

namespace dodiff {
namespace {

bool haveOneForm(const Array& a, const Array& b) {
  return a.dtype == b.dtype && a.layout.sizes == b.layout.sizes && a.layout.strides == b.layout.strides;
}

}  // namespace

LinkedArray Linker::add(const Buffer& buffer, DType dtype, const Layout& layout) {
  schedule_.buffers.push_back(buffer);
  return {{static_cast<BufferId>(schedule_.buffers.size() - 1)}, dtype, &layout, buffer.isInvariant()};
}

Location Linker::locationOf(const Fragment& fragment, const Array& array) {
  std::optional<Location>& start = locations_[array.buffer];
  if (!start) start = add(fragment.buffers[array.buffer], array.dtype, array.layout).location;
  return {start->buffer, start->byteOffset + array.byteOffset()};
}

void Linker::linkCall(const Fragment& fragment, const Call& call, const Node* node) {
  const Step step{&call, node, schedule_.locations.size()};
  if (call.isRelayout) {
    const Location source = locationOf(fragment, call.inputs[0]);
    for (auto [known, end] = relayouts_.equal_range(source.buffer); known != end; ++known) {
      const Step& other = known->second;
      const bool isSame = schedule_.inputsOf(other)[0].byteOffset == source.byteOffset &&
                          haveOneForm(other.call->inputs[0], call.inputs[0]) &&
                          haveOneForm(other.call->outputs[0], call.outputs[0]) &&
                          other.call->invariantKey.empty() == call.invariantKey.empty();
      if (!isSame) continue;
      locations_[call.outputs[0].buffer] = schedule_.outputsOf(other)[0];
      return;
    }
    relayouts_.emplace(source.buffer, step);
  }
  for (const Array& input : call.inputs) schedule_.locations.push_back(locationOf(fragment, input));
  for (const Array& output : call.outputs) schedule_.locations.push_back(locationOf(fragment, output));
  (call.invariantKey.empty() ? schedule_.steps : schedule_.prelude).push_back(step);
}

std::span<const LinkedArray> Linker::link(const Fragment& fragment, std::span<const LinkedArray> operands,
                                          const Node* node) {
  locations_.assign(fragment.buffers.size(), std::nullopt);
  for (size_t i = 0; i < fragment.operandCount; ++i) locations_[i] = operands[i].location;
  for (const Call& call : fragment.calls) linkCall(fragment, call, node);
  results_.clear();
  for (const Array& result : fragment.results) {
    const bool isInvariant = fragment.buffers[result.buffer].isInvariant();
    results_.push_back({locationOf(fragment, result), result.dtype, &result.layout, isInvariant});
  }
  return results_;
}

LinkedArray Linker::deliver(size_t index, const LinkedArray& array) {
  const Buffer source = schedule_.buffers[array.location.buffer];
  LinkedArray written = array;
  if (source.kind != Buffer::Kind::temporary || !array.layout->isRowMajor() ||
      source.bytes != bytesOf(array.dtype, array.layout->sizes)) {
    const Binding none;
    Memo memo;
    FragmentBuilder builder(options_, none, memo);
    // Each run makes this copy, even of an invariant array.
    const Array from = builder.operand(array.dtype, *array.layout, /*isInvariant=*/false);
    const std::shared_ptr<const Fragment> copy = builder.finish({builder.copy(from, Layout::rowMajor(from.sizes()))});
    keepAlive(copy);
    written = link(*copy, {&array, 1}, nullptr)[0];
  }
  Buffer& buffer = schedule_.buffers[written.location.buffer];
  buffer.kind = Buffer::Kind::output;
  buffer.position = index;
  return written;
}

Schedule Linker::finish(std::vector<LinkedArray> results, std::span<const Donation> donations) {
  for (size_t i = 0; i < results.size(); ++i) results[i] = deliver(i, results[i]);
  if (donations.empty()) return std::move(schedule_);

  // An output that would destroy an input while that is still needed waits in the arena until the end.
  std::vector<Buffer>& buffers = schedule_.buffers;
  std::map<size_t, BufferId> inputs;
  for (BufferId id = 0; id < buffers.size(); ++id) {
    if (buffers[id].kind == Buffer::Kind::input) inputs[buffers[id].position] = id;
  }
  const Liveness liveness(schedule_);
  for (const Donation& donation : donations) {
    const LinkedArray& result = results[donation.output];
    const BufferId written = result.location.buffer;
    if (buffers[written].bytes == 0 || liveness.mayReplace(written, inputs.at(donation.input))) continue;
    deliver(donation.output, result);
    buffers[written].kind = Buffer::Kind::temporary;
  }
  return std::move(schedule_);
}

}  // namespace dodiff
