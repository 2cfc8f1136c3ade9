#include <algorithm>

#include <dodiff/tensor.h>

#include "graph/support/fail.h"
#include "graph/tensor/convert.h"
#include "graph/tensor/dispatch.h"
#include "graph/tensor/limits.h"
#include "graph/tensor/memory.h"
#include "graph/tensor/type.h"

namespace dodiff {

Tensor::Tensor() : shape_{0} {}
Tensor::Tensor(const Tensor&) = default;
Tensor::Tensor(Tensor&& other) noexcept { *this = std::move(other); }
Tensor& Tensor::operator=(const Tensor&) = default;
Tensor::~Tensor() = default;

Tensor& Tensor::operator=(Tensor&& other) noexcept {
  dtype_ = other.dtype_;
  access_ = other.access_;
  shape_ = std::exchange(other.shape_, {});
  size_ = std::exchange(other.size_, 0);
  data_ = std::exchange(other.data_, nullptr);
  owner_ = std::exchange(other.owner_, nullptr);
  return *this;
}

Tensor::Tensor(DType dtype, Sizes shape) : dtype_(dtype), shape_(std::move(shape)), size_(checkedElementCount(shape_)) {
  if (static_cast<size_t>(size_) > PTRDIFF_MAX / byteSize(dtype)) fail("{} has too many elements", Type::of(*this));
}

Tensor Tensor::uninitialized(DType dtype, Sizes shape) {
  Tensor tensor(dtype, std::move(shape));
  std::shared_ptr<std::byte> memory = allocate(static_cast<size_t>(tensor.size_) * byteSize(dtype));
  tensor.data_ = memory.get();
  tensor.owner_ = std::move(memory);
  return tensor;
}

Tensor Tensor::zeros(DType dtype, Sizes shape) {
  Tensor tensor = uninitialized(dtype, std::move(shape));
  std::ranges::fill(tensor.mutableBytes(), std::byte{0});
  return tensor;
}

Tensor Tensor::full(DType dtype, Sizes shape, double value) {
  Tensor tensor = uninitialized(dtype, std::move(shape));
  dispatchStored(dtype, [&]<class T>() { std::ranges::fill(tensor.mutableValues<T>(), convert<T>(value)); });
  return tensor;
}

Tensor Tensor::borrowBytes(DType dtype, Sizes shape, std::span<const std::byte> bytes,
                           std::shared_ptr<const void> owner) {
  Tensor tensor(dtype, std::move(shape));
  if (bytes.size() != static_cast<size_t>(tensor.size_) * byteSize(dtype)) {
    fail("{} needs {} values, but got {}", Type::of(tensor), tensor.size_, bytes.size() / byteSize(dtype));
  }
  if (reinterpret_cast<uintptr_t>(bytes.data()) % byteSize(dtype) != 0) {
    fail("the memory for {} is not aligned to {} bytes", Type::of(tensor), byteSize(dtype));
  }
  tensor.access_ = Access::readOnly;
  tensor.data_ = const_cast<std::byte*>(bytes.data());
  tensor.owner_ = std::move(owner);
  return tensor;
}

Tensor Tensor::borrowMutableBytes(DType dtype, Sizes shape, std::span<std::byte> bytes) {
  Tensor tensor = borrowBytes(dtype, std::move(shape), bytes);
  tensor.access_ = Access::writeThrough;
  return tensor;
}

std::span<const std::byte> Tensor::bytes() const { return {data_, static_cast<size_t>(size_) * byteSize(dtype_)}; }

std::span<std::byte> Tensor::mutableBytes() {
  if (access_ == Access::readOnly || owner_.use_count() > 1) {
    Tensor copy = clone();
    copy.shape_ = std::move(shape_);  // The caller may hold a pointer into it.
    *this = std::move(copy);
  }
  return {data_, bytes().size()};
}

Tensor Tensor::castTo(DType dtype) const {
  if (dtype == dtype_) return *this;
  Tensor result = uninitialized(dtype, shape_);
  convertInto(*this, result);
  return result;
}

Tensor Tensor::reshape(Sizes shape) const {
  if (checkedElementCount(shape) != size_) {
    fail("cannot reshape {} to {}: they hold {} and {} elements", Type::of(*this), dodiff::toString(shape), size_,
         elementCount(shape));
  }
  Tensor result = *this;
  result.shape_ = std::move(shape);
  return result;
}

Tensor Tensor::clone() const {
  Tensor copy = uninitialized(dtype_, shape_);
  std::ranges::copy(bytes(), copy.data_);
  return copy;
}

std::string Tensor::toString(int64_t maxValues) const {
  std::string text = dodiff::toString(Type::of(*this));
  const auto shown = static_cast<size_t>(std::clamp<int64_t>(maxValues, 0, size_));
  dispatchStored(dtype_, [&]<class T>() {
    using Printed = std::conditional_t<std::is_class_v<T>, float, T>;
    for (const T value : values<T>().first(shown)) text += fmt::format(" {}", static_cast<Printed>(value));
  });
  return size_ > maxValues ? text + " ..." : text;
}

void Tensor::expect(DType dtype) const {
  if (dtype != dtype_) fail("the tensor is {}, not {}; castTo converts it", Type::of(*this), dtype);
}

}  // namespace dodiff
