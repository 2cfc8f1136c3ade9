#pragma once

#include <algorithm>
#include <memory>
#include <mutex>
#include <vector>

namespace dodiff {

/// A least-recently-used cache for a few items, which it searches linearly. Thread-safe.
template <class T>
class LruCache {
 public:
  explicit LruCache(size_t capacity) : capacity_(capacity) {}

  /// The item that `matches`, or else the one that `make` returns. Other threads do not wait for `make`.
  template <class Matches, class Make>
  std::shared_ptr<const T> get(const Matches& matches, const Make& make) {
    std::unique_lock lock(mutex_);
    auto found = std::ranges::find_if(items_, [&](const auto& item) { return matches(*item); });
    if (found != items_.end()) {
      std::rotate(items_.begin(), found, found + 1);
      return items_.front();
    }
    lock.unlock();
    std::shared_ptr<const T> made = make();
    lock.lock();
    items_.insert(items_.begin(), made);
    items_.resize(std::min(items_.size(), capacity_));
    return made;
  }

  void clear() {
    const std::scoped_lock lock(mutex_);
    items_.clear();
  }

 private:
  size_t capacity_;
  std::mutex mutex_;
  std::vector<std::shared_ptr<const T>> items_;
};

}  // namespace dodiff
