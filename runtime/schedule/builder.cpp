#include "runtime/schedule/builder.h"

#include <algorithm>
#include <atomic>

#include "graph/bound.h"
#include "graph/support/fail.h"
#include "runtime/schedule/copy.h"

namespace dodiff {
namespace {

std::string invariantKeyOf(const Call& call) {
  static std::atomic<uint64_t> callsWithoutSignature = 0;
  const auto& signature = call.kernel.signature;
  std::string key = signature ? signature() : fmt::format("call {}", ++callsWithoutSignature);
  for (const Arrays* arrays : {&call.inputs, &call.outputs}) {
    for (const Array& array : *arrays) key += fmt::format(" {}{}{}", array.dtype, array.sizes(), array.layout.strides);
  }
  return key;
}

}  // namespace

size_t bytesOf(DType dtype, const Sizes& sizes) {
  const auto count = static_cast<size_t>(elementCount(sizes));
  if (count > PTRDIFF_MAX / byteSize(dtype)) fail("{} has too many elements", Type{dtype, toShape(sizes)});
  return count * byteSize(dtype);
}

Array FragmentBuilder::add(Buffer buffer, DType dtype, Layout layout) {
  buffer.bytes = bytesOf(dtype, layout.sizes);
  fragment_.buffers.push_back(buffer);
  return {static_cast<BufferId>(fragment_.buffers.size() - 1), dtype, std::move(layout)};
}

Array FragmentBuilder::operand(DType dtype, Layout layout, bool isInvariant) {
  ++fragment_.operandCount;
  layout.offset = 0;
  return add({.kind = isInvariant ? Buffer::Kind::derived : Buffer::Kind::input}, dtype, std::move(layout));
}

Array FragmentBuilder::constant(const Tensor& tensor) {
  const auto kept = std::make_shared<const Tensor>(tensor);
  keepAlive(kept);
  return add({.kind = Buffer::Kind::constant, .constant = kept.get()}, tensor.dataType(),
             Layout::rowMajor(tensor.shape()));
}

Array FragmentBuilder::known(const Value& value) {
  if (value.constant) return constant(*value.constant);
  Array array = constant(bound(value, *binding_).constant.value());
  fragment_.buffers.back().kind = Buffer::Kind::sizeValue;
  return array;
}

Array FragmentBuilder::variable(const std::shared_ptr<StoredVariable>& variable) {
  keepAlive(variable);
  const Type& type = variable->type();
  return add({.kind = Buffer::Kind::variable, .variable = variable.get()}, type.dtype, Layout::rowMajor(type.sizes()));
}

Array FragmentBuilder::allocate(DType dtype, Layout layout) { return add({}, dtype, std::move(layout)); }

void FragmentBuilder::emit(Kernel kernel, Arrays inputs, Arrays outputs) {
  const bool invariant = std::ranges::all_of(inputs, [&](const Array& array) { return isInvariant(array); });
  for (const Array& output : outputs) {
    fragment_.buffers[output.buffer].kind = invariant ? Buffer::Kind::derived : Buffer::Kind::temporary;
  }
  Call& call = fragment_.calls.emplace_back(std::move(kernel), std::move(inputs), std::move(outputs));
  if (invariant) call.invariantKey = invariantKeyOf(call);
}

Array FragmentBuilder::inLayout(const Array& array, const Layout& layout) {
  Layout moved = layout;
  moved.offset = array.layout.offset;
  if (sameAddresses(array.layout, moved)) return array.with(std::move(moved));
  Array result = copy(array, layout);
  shareLastCall();
  return result;
}

Array FragmentBuilder::copy(const Array& array, const Layout& layout) {
  Array result = allocate(array.dtype, layout);
  emit(copyKernel(array.dtype, {{array.layout, layout}}, threads()), {array}, {result});
  return result;
}

std::shared_ptr<const Fragment> FragmentBuilder::finish(Arrays results) {
  fragment_.results = std::move(results);
  return std::make_shared<const Fragment>(std::move(fragment_));
}

}  // namespace dodiff
