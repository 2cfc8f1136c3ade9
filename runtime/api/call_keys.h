#pragma once

#include <atomic>

#include "ops/math/random.h"

namespace dodiff {

/// Gives each call that draws random numbers its key. A SameDiff shares it with its executables.
class CallKeys {
 public:
  void restart(uint64_t seed) {
    seed_ = seed;
    calls_ = 0;
  }
  uint64_t next() { return callKey(seed_, calls_++); }

 private:
  std::atomic<uint64_t> seed_ = 0;
  std::atomic<uint64_t> calls_ = 0;
};

}  // namespace dodiff
