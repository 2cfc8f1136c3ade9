#pragma once

#include <cstddef>
#include <memory>

#include "graph/tensor/memory.h"

namespace dodiff {

/// The memory for the temporaries and the scratch memory of one run at a time. It grows to fit the largest plan.
class Arena {
 public:
  /// At least that many bytes. Their earlier contents are lost.
  std::byte* reserve(size_t bytes) {
    if (bytes > bytes_) {
      *this = {};  // Frees the old memory first.
      memory_ = allocate(bytes);
      bytes_ = bytes;
    }
    return memory_.get();
  }

 private:
  std::shared_ptr<std::byte> memory_;
  size_t bytes_ = 0;
};

}  // namespace dodiff
