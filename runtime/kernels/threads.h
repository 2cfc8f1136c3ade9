#pragma once

#include <algorithm>

#include <omp.h>

#include "runtime/plan/scheduler.h"

namespace dodiff {

/// The plain implementations take their number of threads from OpenMP, and so does oneDNN, both when it plans a
/// primitive and when it runs one. This sets that number for the calling thread until the end of the block.
class ThreadLimit {
 public:
  explicit ThreadLimit(int threads) : saved_(omp_get_max_threads()), changed_(threads != saved_) {
    if (changed_) omp_set_num_threads(threads);
  }
  ThreadLimit(const ThreadLimit&) = delete;
  ThreadLimit& operator=(const ThreadLimit&) = delete;
  ~ThreadLimit() {
    if (changed_) omp_set_num_threads(saved_);
  }

 private:
  int saved_;
  bool changed_;
};

/// How many threads that many floating-point operations are worth.
inline int threadsFor(double flops, const Scheduler& scheduler) {
  // Starting a thread costs about as much as this many operations.
  constexpr double kFlopsPerThread = 2e5;
  return static_cast<int>(std::clamp<double>(flops / kFlopsPerThread, 1, scheduler.threads()));
}

}  // namespace dodiff
