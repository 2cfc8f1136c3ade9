#include "graph/threads/parallel.h"

#include <atomic>
#include <barrier>
#include <csignal>
#include <thread>

#include <dodiff/limits.h>

#include "graph/support/fail.h"
#include "graph/tensor/limits.h"
#include "graph/threads/denormals.h"
#include "tests/support/matchers.h"
#include "tests/support/threads.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

/// Calls `action` on that many threads at once. No chunk ends before all have begun.
void onEachThread(int threads, const std::function<void()>& action) {
  std::barrier all(threads);
  parallelFor(threads, [&](int) {
    all.arrive_and_wait();
    action();
  });
}

/// Whether each chunk runs once, with a thread number that no other chunk has at that time.
bool coversChunks(int64_t chunks, int threads) {
  std::vector<int> runs(chunks);
  std::vector<std::atomic<bool>> isTaken(threads);
  parallelFor(chunks, threads, [&](int64_t chunk, int thread) {
    runs[chunk] += isTaken.at(thread).exchange(true) ? 2 : 1;
    if (chunk % 7 == 0) std::this_thread::yield();
    isTaken[thread] = false;
  });
  return std::ranges::count(runs, 1) == chunks;
}

bool keepsDenormals() {
  const volatile float smallest = std::numeric_limits<float>::min();
  return smallest / 2 > 0;
}

}  // namespace

TEST_CASE("each chunk runs once, also while several threads call", "[threads]") {
  std::atomic<int> failures = 0;
  std::vector<std::jthread> callers;
  for (int caller = 0; caller < 3; ++caller) {
    callers.emplace_back([&] {
      for (int round = 0; round < 500; ++round) failures += coversChunks(round % 23, 1 + (round % 5)) ? 0 : 1;
    });
  }
  callers.clear();
  CHECK(failures == 0);
}

TEST_CASE("within a chunk, one thread takes all chunks", "[threads]") {
  std::set<std::thread::id> threads;
  onOneThread([&] { parallelFor(100, 4, [&](int64_t, int) { threads.insert(std::this_thread::get_id()); }); });
  CHECK(threads.size() == 1);
}

TEST_CASE("the first chunk's exception comes out", "[threads]") {
  const auto failing = [](int64_t chunk, int) {
    if (chunk >= 17) fail("chunk {} failed", chunk);
  };
  CHECK_FAILS(parallelFor(60, 4, failing), "chunk 17 failed");
  CHECK(coversChunks(60, 4));
}

TEST_CASE("workers take over the caller's scope and floating-point mode", "[threads]") {
  const auto countThreads = [](const std::function<bool()>& holds) {
    std::atomic<int> count = 0;
    onEachThread(3, [&] { count += holds() ? 1 : 0; });
    return count.load();
  };
  {
    const CancelScope scope(std::chrono::hours(1));
    const FlushDenormals flush;
    CHECK(countThreads([&] { return cancelScope() == &scope && !keepsDenormals(); }) == 3);
  }
  CHECK(countThreads([] { return cancelScope() == nullptr && keepsDenormals(); }) == 3);
}

TEST_CASE("workers take none of the host's signals", "[threads]") {
  std::atomic<int> listeners = 0;
  onEachThread(3, [&] {
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
    listeners += sigismember(&blocked, SIGTERM) == 0 ? 1 : 0;
  });
  CHECK(listeners == 1);
}
