#pragma once

#include <algorithm>
#include <vector>

#include <absl/container/inlined_vector.h>

namespace dodiff {

// Abseil copies the unused part of the storage too, which GCC takes for a fault.
#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

/// A list that allocates nothing for up to `capacity` items, and that converts to and from `std::vector`.
template <class T, size_t capacity>
struct SmallVector : absl::InlinedVector<T, capacity> {
  using absl::InlinedVector<T, capacity>::InlinedVector;
  SmallVector(const std::vector<T>& items) : absl::InlinedVector<T, capacity>(items.begin(), items.end()) {}
  operator std::vector<T>() const { return {this->begin(), this->end()}; }

  bool operator==(const SmallVector& other) const { return std::ranges::equal(*this, other); }
  bool operator==(const std::vector<T>& other) const { return std::ranges::equal(*this, other); }
};

#pragma GCC diagnostic pop

}  // namespace dodiff
