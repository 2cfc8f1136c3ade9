#pragma once

#include <dodiff/limits.h>

namespace dodiff::test {

/// Sets the limits until the end of the block.
class ScopedLimits {
 public:
  explicit ScopedLimits(const Limits& limits) { setLimits(limits); }
  ScopedLimits(const ScopedLimits&) = delete;
  ScopedLimits& operator=(const ScopedLimits&) = delete;
  ~ScopedLimits() { setLimits(saved_); }

 private:
  Limits saved_ = getLimits();
};

}  // namespace dodiff::test
