#include "ops/formats/tensorflow/messages.h"

#include <algorithm>

#include "graph/io/raw_tensor.h"
#include "graph/support/fail.h"
#include "graph/tensor/dispatch.h"
#include "graph/tensor/limits.h"
#include "graph/tensor/type.h"

namespace dodiff::tensorflow {
namespace {

template <class T>
Tensor vectorOf(const google::protobuf::RepeatedField<T>& items) {
  return Tensor::from<T>({items.size()}, std::span(items.data(), items.size()));
}

/// A listed element takes at least a byte of the message.
bool isMostlyRepeated(const wire::Tensor& message) {
  constexpr size_t kMostRepeats = 1 << 16;
  const int64_t count = checkedElementCount(sizesIn(message.tensor_shape()));
  return message.tensor_content().empty() && std::cmp_greater(count, message.ByteSizeLong() + kMostRepeats);
}

[[noreturn]] void failToFit(const wire::Tensor& message) {
  fail("it lists {} elements for the shape {}", listedElements(message).size(),
       toString(sizesIn(message.tensor_shape())));
}

}  // namespace

std::string describe(const wire::Node& node) { return fmt::format("{} {:?}", node.op(), node.name()); }
bool isPlaceholder(const wire::Node& node) { return node.op() == "Placeholder" || node.op() == "PlaceholderV2"; }
bool isWhile(const wire::Node& node) { return node.op() == "While" || node.op() == "StatelessWhile"; }

const wire::Attribute* findAttribute(const wire::Node& node, std::string_view name) {
  const auto found = std::ranges::find(node.attr(), name, &wire::NamedAttribute::key);
  return found == node.attr().end() ? nullptr : &found->value();
}

const wire::Attribute& attributeOf(const wire::Node& node, std::string_view name) {
  const wire::Attribute* attribute = findAttribute(node, name);
  if (attribute == nullptr) fail("its attribute {:?} is missing", name);
  return *attribute;
}

Sizes sizesIn(const wire::Shape& shape) {
  Sizes sizes;
  for (const wire::Shape::Dim& dim : shape.dim()) sizes.push_back(dim.size());
  return sizes;
}

Tensor listedElements(const wire::Tensor& message) {
  const DType dtype = elementType(message.dtype());
  switch (dtype) {
    case DType::boolean:
      return vectorOf(message.bool_val());
    case DType::i64:
      return vectorOf(message.int64_val());
    case DType::u32:
      return vectorOf(message.uint32_val());
    case DType::u64:
      return vectorOf(message.uint64_val());
    case DType::f32:
      return vectorOf(message.float_val());
    case DType::f64:
      return vectorOf(message.double_val());
    case DType::f16:
    case DType::bf16:
      return tensorFromBytes(dtype, {message.half_val_size()}, vectorOf(message.half_val()).castTo(DType::u16).bytes());
    default:
      return vectorOf(message.int_val()).castTo(dtype);
  }
}

bool isFilling(const wire::Node& node) {
  return node.op() == "Const" && isMostlyRepeated(attributeOf(node, "value").tensor());
}

Tensor TensorReader::read(const wire::Tensor& message) {
  if (isMostlyRepeated(message)) failToFit(message);
  return unpack(message);
}

Tensor TensorReader::unpack(const wire::Tensor& message) {
  const DType dtype = elementType(message.dtype());
  const Sizes sizes = sizesIn(message.tensor_shape());
  const int64_t count = checkedElementCount(sizes);
  if (!message.tensor_content().empty()) {
    return tensorFromBytes(dtype, sizes, std::as_bytes(std::span(message.tensor_content())));
  }
  const Tensor listed = listedElements(message);
  if (listed.size() == count) return listed.reshape(sizes);
  if (listed.size() > count) failToFit(message);

  unpackedBytes_ += byteCount(dtype, sizes);
  checkLimit(&Limits::unpackedBytes, unpackedBytes_, "the file's constants would unpack to");
  if (listed.size() == 0) return Tensor::zeros(dtype, sizes);
  Tensor tensor = Tensor::uninitialized(dtype, sizes);
  std::ranges::copy(listed.bytes(), tensor.mutableBytes().begin());
  dispatchWidth(dtype, [&]<class Bits>() {
    auto* elements = reinterpret_cast<Bits*>(tensor.mutableBytes().data());
    std::fill(elements + listed.size(), elements + count, elements[listed.size() - 1]);
  });
  return tensor;
}

}  // namespace dodiff::tensorflow
