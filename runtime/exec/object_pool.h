#pragma once

#include <memory>
#include <mutex>
#include <vector>

namespace dodiff {

/// Lends each concurrent caller an item of its own, and keeps the items for later callers.
template <class T>
class ObjectPool {
  struct GiveBack {
    void operator()(T* item) const {
      const std::scoped_lock lock(pool->mutex_);
      pool->idle_.emplace_back(item);
    }
    ObjectPool* pool;
  };

 public:
  using Loan = std::unique_ptr<T, GiveBack>;

  /// An idle item, or else a new, default one.
  Loan borrow() {
    const std::scoped_lock lock(mutex_);
    if (idle_.empty()) idle_.push_back(std::make_unique<T>());
    Loan loan(idle_.back().release(), GiveBack{this});
    idle_.pop_back();
    return loan;
  }

 private:
  std::mutex mutex_;
  std::vector<std::unique_ptr<T>> idle_;
};

}  // namespace dodiff
