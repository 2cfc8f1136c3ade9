#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include <dodiff/dim.h>
#include <dodiff/dtype.h>

namespace dodiff {

/// A dense array in row-major order. Copies are cheap and independent: they share memory until one is written.
/// The factories throw if a size is negative or the number of values does not fit the shape.
class DODIFF_API Tensor {
 public:
  /// An f32 vector with no elements.
  Tensor();
  /// A tensor that was moved from has no elements. Assign to it before any other use.
  DODIFF_DECLARE_SPECIAL_MEMBERS(Tensor);

  static Tensor uninitialized(DType dtype, Sizes shape);
  static Tensor zeros(DType dtype, Sizes shape);
  static Tensor ones(DType dtype, Sizes shape) { return full(dtype, std::move(shape), 1); }
  static Tensor full(DType dtype, Sizes shape, double value);

  /// Copies the values.
  template <Element T>
  static Tensor from(Sizes shape, std::span<const T> values) {
    return borrow(std::move(shape), values).clone();
  }
  template <Element T>
  static Tensor from(Sizes shape, std::initializer_list<T> values) {
    return from(std::move(shape), std::span<const T>(values.begin(), values.size()));
  }
  template <Element T>
  static Tensor scalar(T value) {
    return from<T>({}, {value});
  }

  /// Uses the caller's memory, which must outlive the tensor and its copies. Writes go to that memory unless T is
  /// const.
  template <class T>
    requires Element<std::remove_const_t<T>>
  static Tensor borrow(Sizes shape, std::span<T> values) {
    if constexpr (std::is_const_v<T>) {
      return borrowBytes(dtypeOf<std::remove_const_t<T>>(), std::move(shape), std::as_bytes(values));
    } else {
      return borrowMutableBytes(dtypeOf<T>(), std::move(shape), std::as_writable_bytes(values));
    }
  }
  /// Memory that is never written. With an `owner`, such as a mapped file, the tensor keeps the memory alive.
  static Tensor borrowBytes(DType dtype, Sizes shape, std::span<const std::byte> bytes,
                            std::shared_ptr<const void> owner = nullptr);
  static Tensor borrowMutableBytes(DType dtype, Sizes shape, std::span<std::byte> bytes);

  DType dataType() const { return dtype_; }
  const Sizes& shape() const { return shape_; }
  int64_t rank() const { return static_cast<int64_t>(shape_.size()); }
  /// The number of elements.
  int64_t size() const { return size_; }
  /// True if the memory is the caller's and the tensor does not keep it alive.
  bool isBorrowed() const { return !owner_ && size_ > 0; }

  /// Throws unless T is the element type.
  template <Element T>
  std::span<const T> values() const {
    expect(dtypeOf<T>());
    return {reinterpret_cast<const T*>(data_), static_cast<size_t>(size_)};
  }
  /// First copies memory that is shared or read-only. Do not write through the span after copying the tensor.
  template <Element T>
  std::span<T> mutableValues() {
    expect(dtypeOf<T>());
    return {reinterpret_cast<T*>(mutableBytes().data()), static_cast<size_t>(size_)};
  }
  std::span<const std::byte> bytes() const;
  std::span<std::byte> mutableBytes();

  /// The only element, converted to T. Throws if there are more or none.
  template <Element T>
  T item() const {
    return reshape({}).castTo(dtypeOf<T>()).template values<T>()[0];
  }

  /// Integers wrap. Floats become integers by truncation, saturating, and NaN becomes 0.
  Tensor castTo(DType dtype) const;
  /// Throws unless the number of elements stays the same.
  Tensor reshape(Sizes shape) const;
  /// A copy in memory of its own.
  Tensor clone() const;

  /// The type and the first values, such as "f32[2,2] 1 0 0 1".
  std::string toString(int64_t maxValues = 16) const;

 private:
  enum class Access : uint8_t { copyOnWrite, readOnly, writeThrough };

  Tensor(DType dtype, Sizes shape);
  void expect(DType dtype) const;

  DType dtype_ = DType::f32;
  Access access_ = Access::copyOnWrite;
  Sizes shape_;
  int64_t size_ = 0;
  std::byte* data_ = nullptr;
  std::shared_ptr<const void> owner_;
};

using TensorMap = std::map<std::string, Tensor, std::less<>>;

}  // namespace dodiff
