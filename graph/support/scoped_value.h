#pragma once

#include <utility>

namespace dodiff {

/// Sets a variable, such as a graph's `scope` or `origin`, until the end of the block.
template <class T>
class ScopedValue {
 public:
  ScopedValue(T& target, T value) : target_(target), saved_(std::exchange(target, std::move(value))) {}
  ScopedValue(const ScopedValue&) = delete;
  ScopedValue& operator=(const ScopedValue&) = delete;
  ~ScopedValue() { target_ = std::move(saved_); }

 private:
  T& target_;
  T saved_;
};

}  // namespace dodiff
