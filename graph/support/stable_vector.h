#pragma once

#include <algorithm>
#include <bit>
#include <compare>
#include <cstddef>
#include <iterator>
#include <vector>

namespace dodiff {

/// A list whose items keep their addresses as it grows. Each of its blocks is twice as large as the one before, so a
/// walk through a long list is sequential in memory. `std::deque` would scatter items as large as nodes two by two.
template <class T>
class StableVector {
  template <class List, class Item>
  struct Iterator {
    // NOLINTBEGIN(readability-identifier-naming): the standard library asks for these names.
    using value_type = T;
    using difference_type = ptrdiff_t;
    using iterator_category = std::random_access_iterator_tag;
    // NOLINTEND(readability-identifier-naming)

    Item& operator*() const { return (*list)[index]; }
    Item* operator->() const { return &**this; }
    Item& operator[](ptrdiff_t offset) const { return (*list)[index + offset]; }
    Iterator& operator+=(ptrdiff_t offset) { return *this = {list, index + offset}; }
    Iterator& operator-=(ptrdiff_t offset) { return *this += -offset; }
    Iterator& operator++() { return *this += 1; }
    Iterator& operator--() { return *this -= 1; }
    Iterator operator++(int) { return ++*this - 1; }
    Iterator operator--(int) { return --*this + 1; }
    friend Iterator operator+(Iterator at, ptrdiff_t offset) { return at += offset; }
    friend Iterator operator+(ptrdiff_t offset, Iterator at) { return at += offset; }
    friend Iterator operator-(Iterator at, ptrdiff_t offset) { return at -= offset; }
    ptrdiff_t operator-(const Iterator& other) const { return index - other.index; }
    auto operator<=>(const Iterator&) const = default;

    List* list = nullptr;
    ptrdiff_t index = 0;
  };

 public:
  StableVector() = default;
  StableVector(const StableVector& other) {
    for (const T& item : other) push_back(item);
  }
  StableVector(StableVector&&) noexcept = default;
  StableVector& operator=(const StableVector& other) { return *this = StableVector(other); }
  StableVector& operator=(StableVector&&) noexcept = default;
  ~StableVector() = default;

  size_t size() const { return blocks_.empty() ? 0 : startOf(blocks_.size() - 1) + blocks_.back().size(); }
  bool empty() const { return blocks_.empty(); }

  T& operator[](size_t index) { return blocks_[blockOf(index)][index - startOf(blockOf(index))]; }
  const T& operator[](size_t index) const { return blocks_[blockOf(index)][index - startOf(blockOf(index))]; }
  const T& back() const { return blocks_.back().back(); }

  Iterator<StableVector, T> begin() { return {this}; }
  Iterator<StableVector, T> end() { return begin() + size(); }
  Iterator<const StableVector, const T> begin() const { return {this}; }
  Iterator<const StableVector, const T> end() const { return begin() + size(); }

  T& push_back(T item) {  // NOLINT(readability-identifier-naming): as in the standard containers
    if (size() == startOf(blocks_.size())) {
      std::vector<T> block;
      block.reserve(kFirstBlock << blocks_.size());
      blocks_.push_back(std::move(block));
    }
    return blocks_.back().emplace_back(std::move(item));
  }

  /// Removes the items from that index on.
  void truncate(size_t count) {
    while (size() > count) {
      blocks_.back().pop_back();
      if (blocks_.back().empty()) blocks_.pop_back();
    }
  }

 private:
  static constexpr size_t kFirstBlock = 4;

  static size_t blockOf(size_t index) { return std::bit_width((index / kFirstBlock) + 1) - 1; }
  static size_t startOf(size_t block) { return (kFirstBlock << block) - kFirstBlock; }

  /// None is empty.
  std::vector<std::vector<T>> blocks_;
};

}  // namespace dodiff
