#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include <dodiff/tensor.h>

namespace dodiff {

/// The value of a variable, shared by its graph and all that is compiled from it.
class StoredVariable {
 public:
  explicit StoredVariable(const Tensor& value) { set(value); }

  const Tensor& value() const { return value_; }
  /// Changes with each write, and is unique in the process, so it identifies the contents.
  uint64_t version() const { return version_; }

  void set(const Tensor& value);
  /// For an update in place. The first one copies memory that is a file's or is shared with a caller's tensor.
  std::span<std::byte> beginWrite();

 private:
  Tensor value_;
  uint64_t version_ = 0;
};

inline std::shared_ptr<StoredVariable> makeStoredVariable(const Tensor& value) {
  return std::make_shared<StoredVariable>(value);
}

/// A tensor that keeps its memory alive: this one, or a copy if it is borrowed.
inline Tensor retained(const Tensor& tensor) { return tensor.isBorrowed() ? tensor.clone() : tensor; }

}  // namespace dodiff
