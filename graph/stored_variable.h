#pragma once

#include <functional>
#include <memory>
#include <mutex>

#include <dodiff/tensor.h>

#include "graph/tensor/type.h"

namespace dodiff {

/// The value of a variable, shared by its graph and all that is compiled from it. Threads may read it at once.
///
/// A weight that kernels read only in a packed form is held once: in that form, from which the tensor is restored for
/// whoever asks.
class StoredVariable {
 public:
  explicit StoredVariable(const Tensor& value) { set(value); }
  /// The copy has the same version, so plans pack both only once.
  StoredVariable(const StoredVariable& other);
  StoredVariable& operator=(const StoredVariable&) = delete;

  const Type& type() const { return type_; }
  /// Changes with each write, and is unique in the process, so it identifies the contents.
  uint64_t version() const { return version_; }

  Tensor value() const;
  /// For a reader that comes back: the variable holds the tensor itself until it is `set`.
  const Tensor& resident();
  /// Lets go of the tensor unless it is resident. `restore` makes it anew from a packed form, which it keeps alive.
  void keepPacked(std::function<Tensor()> restore);

  void set(const Tensor& value);
  /// For an update in place. The first one copies memory that is a file's or is shared with a caller's tensor.
  std::span<std::byte> beginWrite();

 private:
  Type type_;
  uint64_t version_ = 0;
  mutable std::mutex mutex_;
  /// Empty while there is a `restore_`.
  Tensor value_;
  std::function<Tensor()> restore_;
  bool isResident_ = false;
};

inline std::shared_ptr<StoredVariable> makeStoredVariable(const Tensor& value) {
  return std::make_shared<StoredVariable>(value);
}

/// A tensor that keeps its memory alive: this one, or a copy if it is borrowed.
inline Tensor retained(const Tensor& tensor) { return tensor.isBorrowed() ? tensor.clone() : tensor; }

}  // namespace dodiff
