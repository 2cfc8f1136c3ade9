#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace dodiff {

/// Memory that this thread's next steps will touch, and that is probably in no cache. A kernel that is busy with
/// arithmetic can prefetch it meanwhile, at no cost.
class Lookahead {
 public:
  /// Null if nothing is known.
  static Lookahead*& ofThread() {
    thread_local Lookahead* current = nullptr;
    return current;
  }

  void clear() { ranges_.clear(); }
  void add(std::span<const std::byte> range) { ranges_.push_back(range); }

  /// A contiguous part of at most that many bytes, which the caller is to prefetch. Empty once all has been taken.
  std::span<const std::byte> take(size_t bytes) {
    if (ranges_.empty()) return {};
    const std::span<const std::byte> range = ranges_.back();
    ranges_.pop_back();
    if (range.size() <= bytes) return range;
    ranges_.push_back(range.subspan(bytes));
    return range.first(bytes);
  }

 private:
  std::vector<std::span<const std::byte>> ranges_;
};

}  // namespace dodiff
