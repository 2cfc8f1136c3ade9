// A caller hires idle workers, gives each thread a range of the chunks, and invites the workers to begin. A thread that
// has finished its range steals from the others'. The caller then withdraws the invitations that were not taken up, so
// it waits only for chunks that are running, and never for a thread that is asleep or has no core.

#include "graph/threads/thread_pool.h"

#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <mutex>
#include <system_error>
#include <thread>

#include <linux/futex.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "graph/support/machine.h"
#include "graph/tensor/memory.h"

namespace dodiff {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

/// A worker polls for this long before it sleeps, which bridges the serial steps between two kernels.
constexpr auto kWorkerPolls = 500us;
/// A caller polls for this long before it sleeps, and so frees its core for a worker that has lost its own.
constexpr auto kCallerPolls = 200us;
/// The pause after a thread has failed to start.
constexpr auto kRetryAfter = 1s;
/// No worker starts unless this much address space would be left for the work itself.
constexpr size_t kSpareAddressSpace = size_t{32} << 20;

void relax() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#else
  asm volatile("yield");
#endif
}

enum class Phase : int32_t { idle, invited, working };  // NOLINT(performance-enum-size): a futex has 32 bits

/// The phase of a worker, which it and its caller both change and wait on.
class Handshake {
 public:
  /// Returns false if the phase was another than `from`.
  bool advance(Phase from, Phase to) { return phase_.compare_exchange_strong(from, to); }

  void announce(Phase phase) {
    phase_ = phase;
    if (sleepers_ > 0) syscall(SYS_futex, &phase_, FUTEX_WAKE_PRIVATE, INT32_MAX);
  }

  /// Returns once the phase is another, or has been. It polls first, and calls `betweenPolls` every few microseconds.
  void waitOut(Phase phase, Clock::duration pollTime, void (*betweenPolls)()) {
    constexpr int kPollsInARow = 128;
    const Clock::time_point end = Clock::now() + pollTime;
    do {
      for (int i = 0; i < kPollsInARow; ++i) {
        if (phase_ != phase) return;
        relax();
      }
      betweenPolls();
    } while (Clock::now() < end);
    ++sleepers_;
    syscall(SYS_futex, &phase_, FUTEX_WAIT_PRIVATE, phase, nullptr);
    --sleepers_;
  }

  Phase phase() const { return phase_; }

 private:
  std::atomic<Phase> phase_ = Phase::idle;
  std::atomic<int> sleepers_ = 0;
};

/// One thread's range of the chunks of a call. The shares of a call form a ring.
struct Share {
  /// Runs what is left of this share, and then of the others.
  void runAll() {
    Share* share = this;
    do {
      for (int64_t chunk = 0; share->take(chunk);) (*action)(chunk, thread);
      share = share->neighbour;
    } while (share != this);
  }

  bool take(int64_t& chunk) {
    return next.load(std::memory_order_relaxed) < end && (chunk = next.fetch_add(1, std::memory_order_relaxed)) < end;
  }

  const ChunkAction* action = nullptr;
  int thread = 0;
  std::atomic<int64_t> next = 0;
  int64_t end = 0;
  Share* neighbour = this;
};

struct Worker {
  [[noreturn]] void serve() {
    pthread_setname_np(pthread_self(), "dodiff");
    useAllCoresOfProcess();
    while (true) {
      // A worker that shares its core gives it up here, and so is seldom preempted in the middle of a chunk.
      handshake.waitOut(Phase::idle, kWorkerPolls, std::this_thread::yield);
      if (!handshake.advance(Phase::invited, Phase::working)) continue;
      share.runAll();
      handshake.announce(Phase::idle);
    }
  }

  void dismiss() {
    if (handshake.advance(Phase::invited, Phase::idle)) return;
    while (handshake.phase() == Phase::working) handshake.waitOut(Phase::working, kCallerPolls, relax);
  }

  alignas(kAlignment) Handshake handshake;
  Share share;
  // The worker never reads these, so they stay in its caller's cache.
  alignas(kAlignment) std::atomic<bool> isHired = true;
  Worker* nextHired = nullptr;
};

/// Returns false if the system has no thread to give.
bool start(Worker& worker) {
  void* spare = mmap(nullptr, kSpareAddressSpace, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (spare == MAP_FAILED) return false;
  // The host's signals are for its own threads. A new thread inherits this mask.
  sigset_t blocked;
  sigset_t saved;
  sigfillset(&blocked);
  for (const int signal : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGPROF}) sigdelset(&blocked, signal);
  pthread_sigmask(SIG_BLOCK, &blocked, &saved);
  bool hasStarted = true;
  try {
    std::thread(&Worker::serve, &worker).detach();
  } catch (const std::exception&) {
    hasStarted = false;
  }
  pthread_sigmask(SIG_SETMASK, &saved, nullptr);
  munmap(spare, kSpareAddressSpace);
  return hasStarted;
}

/// Workers live as long as the process.
class Pool {
 public:
  static Pool& instance() {
    static Pool pool;
    // A forked child has none of its parent's threads.
    [[maybe_unused]] static const int kRegistered = pthread_atfork(nullptr, nullptr, [] { new (&pool) Pool; });
    return pool;
  }

  /// Up to `wanted` idle workers, as a list. A lone caller gets the same ones each time, with their caches.
  Worker* hire(int wanted) {
    Worker* first = nullptr;
    Worker** last = &first;
    for (int index = 0, hired = 0; hired < wanted; ++index) {
      const bool exists = index < size_;
      Worker* worker = exists ? workers_[index] : grow(wanted);
      if (worker == nullptr) break;
      if (exists && worker->isHired.exchange(true, std::memory_order_acquire)) continue;
      *last = worker;
      last = &worker->nextHired;
      ++hired;
    }
    *last = nullptr;
    return first;
  }

 private:
  /// A new worker that is hired already, or null. Callers that overlap get no more workers than there are cores.
  Worker* grow(int wanted) {
    const std::scoped_lock lock(mutex_);
    if (size_ >= std::min(std::max(wanted, cores_ - 1), mostWorkers_) || Clock::now() < nextAttempt_) return nullptr;
    std::unique_ptr<Worker> worker(new (std::nothrow) Worker);
    if (!worker || !start(*worker)) {
      nextAttempt_ = Clock::now() + kRetryAfter;
      return nullptr;
    }
    workers_[size_] = worker.release();
    return workers_[size_++];
  }

  int cores_ = defaultThreadCount();
  int mostWorkers_ = hardThreadLimit() - 1;
  std::array<Worker*, kMaxThreads> workers_{};
  std::atomic<int> size_ = 0;
  std::mutex mutex_;
  Clock::time_point nextAttempt_;
};

}  // namespace

void runOnPool(int64_t chunks, int threads, const ChunkAction& action) {
  Worker* const hired = Pool::instance().hire(threads - 1);
  int count = 1;
  for (const Worker* worker = hired; worker != nullptr; worker = worker->nextHired) ++count;

  alignas(kAlignment) Share own{.action = &action, .end = chunks / count};
  Share* last = &own;
  for (Worker* worker = hired; worker != nullptr; worker = worker->nextHired) {
    Share& share = worker->share;
    share.action = &action;
    share.thread = last->thread + 1;
    share.next.store(last->end, std::memory_order_relaxed);
    share.end = chunks * (share.thread + 1) / count;
    share.neighbour = &own;
    last = last->neighbour = &share;
  }

  for (Worker* worker = hired; worker != nullptr; worker = worker->nextHired)
    worker->handshake.announce(Phase::invited);
  own.runAll();
  // Any worker may read any share, so none is released until all have finished.
  for (Worker* worker = hired; worker != nullptr; worker = worker->nextHired) worker->dismiss();
  for (Worker* worker = hired; worker != nullptr;) {
    std::exchange(worker, worker->nextHired)->isHired.store(false, std::memory_order_release);
  }
}

}  // namespace dodiff
