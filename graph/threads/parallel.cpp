#include "graph/threads/parallel.h"

#include <algorithm>
#include <exception>
#include <mutex>

#include "graph/support/machine.h"
#include "graph/support/scoped_value.h"
#include "graph/tensor/limits.h"
#include "graph/threads/denormals.h"
#include "graph/threads/thread_pool.h"

namespace dodiff {
namespace {

constexpr int64_t kElementsPerThread = 1 << 15;

thread_local bool isInChunk = false;

/// One call of `shareChunks`.
class Job {
 public:
  explicit Job(const ChunkAction& action) : action_(action) {}

  /// On any thread.
  void runChunk(int64_t chunk, int thread) noexcept {
    const ScopedValue inChunk(isInChunk, true);
    const ScopedValue scope(cancelScope(), scope_);
    const ScopedValue limit(threadLimit(), threadLimit_);
    if (thread > 0) floatMode_.apply();
    try {
      action_(chunk, thread);
    } catch (...) {
      const std::scoped_lock lock(mutex_);
      if (chunk > failedChunk_) return;
      failedChunk_ = chunk;
      failure_ = std::current_exception();
    }
  }

  void rethrow() const {
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  const ChunkAction& action_;
  const CancelScope* scope_ = cancelScope();
  int threadLimit_ = threadLimit();
  FloatMode floatMode_ = FloatMode::current();

  std::mutex mutex_;
  int64_t failedChunk_ = INT64_MAX;
  std::exception_ptr failure_;
};

}  // namespace

void shareChunks(int64_t chunks, int threads, const ChunkAction& action) {
  Job job(action);
  runOnPool(chunks, isInChunk ? 1 : static_cast<int>(std::min<int64_t>(chunks, threads)),
            [&job](int64_t chunk, int thread) { job.runChunk(chunk, thread); });
  job.rethrow();
}

void parallelForRanges(int64_t count, int64_t work, absl::FunctionRef<void(int64_t, int64_t)> action) {
  int64_t ranges = std::min(count, std::max<int64_t>(work / kElementsPerThread, 1));
  if (ranges > 1) ranges = std::min<int64_t>(ranges, threadLimit() > 0 ? threadLimit() : defaultThreadCount());
  const auto startOf = [&](int64_t range) { return (count / ranges * range) + std::min(range, count % ranges); };
  parallelFor(static_cast<int>(ranges), [&](int range) { action(startOf(range), startOf(range + 1)); });
}

int& threadLimit() {
  thread_local int limit = 0;
  return limit;
}

}  // namespace dodiff
