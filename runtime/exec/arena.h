#pragma once

#include <cstddef>
#include <memory>

namespace dodiff {

/// The memory for the temporaries and the scratch memory of one run at a time. It grows to fit the largest plan.
class Arena {
 public:
  /// At least that many bytes. Their earlier contents are lost.
  std::byte* reserve(size_t bytes) {
    if (bytes > bytes_) grow(bytes);
    return mapping_ ? mapping_.get() : heap_.get();
  }

 private:
  struct Unmap {
    void operator()(std::byte* memory) const;
    size_t bytes;
  };

  void grow(size_t bytes);

  /// A small arena is on the heap. A large one is a mapping, which keeps its pages when it grows: to fault them in
  /// anew can take as long as the run.
  std::shared_ptr<std::byte> heap_;
  std::unique_ptr<std::byte, Unmap> mapping_;
  size_t bytes_ = 0;
};

}  // namespace dodiff
