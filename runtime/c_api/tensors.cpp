#include "runtime/c_api/tensors.h"

#include <algorithm>
#include <array>

#include "graph/support/fail.h"

namespace dodiff::c_api {
namespace {

/// The element types from DODIFF_BOOL on. Their numbers are a promise, and the order of DType is none.
constexpr std::array kElementTypes = {DType::boolean, DType::i8,  DType::i16, DType::i32, DType::i64,
                                      DType::u8,      DType::u16, DType::u32, DType::u64, DType::f16,
                                      DType::bf16,    DType::f32, DType::f64};

dodiff_type toCType(DType dtype, const Sizes& sizes) {
  if (sizes.size() > DODIFF_MAX_RANK) fail("a dodiff_type cannot hold {} axes", sizes.size());
  const auto element = DODIFF_BOOL + (std::ranges::find(kElementTypes, dtype) - kElementTypes.begin());
  dodiff_type type{static_cast<int32_t>(element), static_cast<int32_t>(sizes.size())};
  std::ranges::copy(sizes, type.sizes);
  return type;
}

Tensor borrow(const dodiff_type& type, void* data, size_t bytes) {
  if (type.element < DODIFF_BOOL || type.element > DODIFF_F64)
    throw InvalidArgument("type", fmt::format("has the unknown element type {}", type.element));
  if (type.rank < 0 || type.rank > DODIFF_MAX_RANK)
    throw InvalidArgument("type", fmt::format("has the rank {}", type.rank));
  return Tensor::borrowMutableBytes(kElementTypes[type.element - DODIFF_BOOL], {type.sizes, type.sizes + type.rank},
                                    arrayOf(static_cast<std::byte*>(data), bytes, "data"));
}

}  // namespace

dodiff_type typeOf(const SDVariable& value) {
  Sizes sizes;
  for (const Dim& dim : value.hasRank() ? value.getShape() : Shape())
    sizes.push_back(dim.isNumber() ? dim.number() : -1);
  dodiff_type type = toCType(value.dataType(), sizes);
  if (!value.hasRank()) type.rank = -1;
  return type;
}

std::unique_ptr<dodiff_tensor> toHandle(Tensor value) {
  const auto owner = std::make_shared<Tensor>(std::move(value));
  const std::span<std::byte> bytes = owner->mutableBytes();
  auto tensor = std::make_unique<dodiff_tensor>();
  tensor->view = Tensor::borrowMutableBytes(owner->dataType(), owner->shape(), bytes);
  tensor->owner = owner;
  return tensor;
}

Tensor readOnly(const dodiff_tensor* tensor, std::string_view argument) {
  const Tensor& view = checked(tensor, argument).view;
  return Tensor::borrowBytes(view.dataType(), view.shape(), view.bytes());
}

std::string_view nameOf(const dodiff_named_tensor& item, std::string_view argument) {
  if (item.name == nullptr) throw InvalidArgument(argument, "has an item whose name is null");
  return item.name;
}

TensorMap toTensorMap(const dodiff_named_tensor* items, size_t count, std::string_view argument) {
  TensorMap tensors;
  for (const dodiff_named_tensor& item : arrayOf(items, count, argument)) {
    const std::string_view name = nameOf(item, argument);
    if (!tensors.emplace(name, readOnly(item.tensor, name)).second)
      throw InvalidArgument(argument, fmt::format("has {:?} twice", name));
  }
  return tensors;
}

}  // namespace dodiff::c_api

using namespace dodiff::c_api;

dodiff_status dodiff_tensor_wrap(const dodiff_type* type, void* data, size_t bytes, dodiff_tensor** tensor) {
  return guarded([&] {
    dodiff_tensor*& result = required(tensor, "tensor");
    result = new dodiff_tensor{.view = borrow(required(type, "type"), data, bytes)};
  });
}

dodiff_status dodiff_tensor_view(const dodiff_tensor* tensor, dodiff_type* type, void** data) {
  return guarded([&] {
    const dodiff::Tensor& view = checked(tensor, "tensor").view;
    if (type != nullptr) *type = toCType(view.dataType(), view.shape());
    if (data != nullptr) *data = const_cast<std::byte*>(view.bytes().data());
  });
}
