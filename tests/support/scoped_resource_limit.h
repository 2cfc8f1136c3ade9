#pragma once

#include <sys/resource.h>

namespace dodiff::test {

/// Lowers one of the system's limits on this process, such as RLIMIT_NOFILE, until the end of the block.
class ScopedResourceLimit {
 public:
  ScopedResourceLimit(int resource, rlim_t value) : resource_(resource) {
    getrlimit(resource_, &saved_);
    const rlimit limit{value, saved_.rlim_max};
    setrlimit(resource_, &limit);
  }
  ScopedResourceLimit(const ScopedResourceLimit&) = delete;
  ScopedResourceLimit& operator=(const ScopedResourceLimit&) = delete;
  ~ScopedResourceLimit() { setrlimit(resource_, &saved_); }

 private:
  int resource_;
  rlimit saved_{};
};

}  // namespace dodiff::test
