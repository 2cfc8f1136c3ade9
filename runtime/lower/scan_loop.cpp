#include "runtime/lower/scan_loop.h"

#include <algorithm>
#include <deque>

#include "graph/support/fail.h"
#include "graph/support/lists.h"
#include "graph/support/machine.h"
#include "graph/support/scoped_value.h"
#include "graph/tensor/limits.h"
#include "graph/tensor/memory.h"
#include "graph/threads/parallel.h"
#include "runtime/schedule/launches.h"
#include "runtime/schedule/lookahead.h"

namespace dodiff {
namespace {

/// Runs all iterations of one shard. It has state, so it serves one run at a time.
class ShardLaunch {
 public:
  ShardLaunch(std::shared_ptr<const ScanLoop> loop, int64_t shard)
      : loop_(std::move(loop)), shard_(shard), launches_(loop_->schedule), bases_(loop_->addresses.size()) {}

  void operator()(std::span<std::byte* const> pointers, std::byte* allScratch) {
    std::byte* scratch = allScratch + (static_cast<size_t>(shard_) * loop_->scratchBytes);
    if (loop_->exit) return runUntil(*loop_->exit, pointers, scratch);
    const ScopedValue announced(Lookahead::ofThread(), &lookahead_);
    for (int64_t iteration = 0; iteration < loop_->iterations; ++iteration) {
      locate(iteration, pointers, scratch);
      lookahead_.clear();
      if (iteration + 1 < loop_->iterations) {
        announceNextItems();
        prefetchNextItems();
      }
      launchKernels(scratch);
    }
  }

 private:
  void runUntil(const ScanLoop::Exit& exit, std::span<std::byte* const> pointers, std::byte* scratch) {
    int64_t count = 0;
    locate(0, pointers, scratch);
    for (const std::byte* goesOn = pointers[exit.begins]; *goesOn != std::byte{0}; goesOn = bases_[exit.goesOn]) {
      launchKernels(scratch);
      locate(++count, pointers, scratch);
    }
    for (const ScanLoop::CarriedState& state : loop_->states) {
      std::byte* result = pointers[state.result.pointer];
      if (bases_[state.read] != result) std::copy_n(bases_[state.read], state.bytes, result);
    }
    *reinterpret_cast<int64_t*>(pointers[exit.count]) = count;
  }

  void launchKernels(std::byte* scratch) {
    checkCancelled();
    for (size_t i = 0; const Step& step : loop_->schedule.steps) {
      operandAddresses_.clear();
      for (const auto& [buffer, offset] : loop_->schedule.operandsOf(step))
        operandAddresses_.push_back(bases_[buffer] + offset);
      withContext([&] { return describe(loop_->body->graph(), step); },
                  [&] { launches_[i++](operandAddresses_, scratch + step.scratchPosition); });
    }
  }

  /// Larger items would be evicted again before they are used.
  void announceNextItems() {
    const auto announce = [&](const std::byte* start, size_t bytes) {
      if (bytes <= largestAnnounced_) lookahead_.add({start, bytes});
    };
    for (const BufferId id : loop_->streams)
      announce(bases_[id] + loop_->addresses[id].perIteration, loop_->schedule.buffers[id].bytes);
    for (const ScanLoop::CarriedState& state : loop_->states) {
      if (state.history) announce(bases_[state.written] + state.history->perIteration, state.bytes);
    }
  }

  /// A reversed scan walks backwards from item to item, and forwards within each. The hardware prefetcher does not
  /// follow that if the items are small.
  void prefetchNextItems() const {
    constexpr size_t kSmallItem = 1 << 15;
    for (BufferId id = 0; id < bases_.size(); ++id) {
      const int64_t stride = loop_->addresses[id].perIteration;
      const size_t bytes = loop_->schedule.buffers[id].bytes;
      if (stride >= 0 || bytes > kSmallItem) continue;
      for (size_t at = 0; at < bytes; at += kAlignment) __builtin_prefetch(bases_[id] + stride + at, 0, 2);
    }
  }

  void locate(int64_t iteration, std::span<std::byte* const> pointers, std::byte* scratch) {
    const auto resolve = [&](const ScanLoop::Address& address) {
      std::byte* base = address.pointer < pointers.size() ? pointers[address.pointer] : scratch;
      return base + address.offset + (iteration * address.perIteration) + (shard_ * address.perShard);
    };
    std::ranges::transform(loop_->addresses, bases_.begin(), resolve);
    // The last iteration writes the result.
    const bool writesResult = (loop_->iterations - iteration) % 2 != 0;
    for (const ScanLoop::CarriedState& state : loop_->states) {
      if (state.history) {
        bases_[state.read] = resolve(*state.history);
        bases_[state.written] = bases_[state.read] + state.history->perIteration;
        if (iteration == 0) std::copy_n(resolve(state.first), state.bytes, bases_[state.read]);
        continue;
      }
      const ScanLoop::Address& previous = writesResult ? state.spare : state.result;
      bases_[state.read] = resolve(iteration == 0 ? state.first : previous);
      bases_[state.written] = resolve(writesResult ? state.result : state.spare);
    }
  }

  std::shared_ptr<const ScanLoop> loop_;
  int64_t shard_;
  Launches launches_;
  Lookahead lookahead_;
  size_t largestAnnounced_ = cacheSizes().level2 / 2;
  std::vector<std::byte*> bases_;
  std::vector<std::byte*> operandAddresses_;
};

}  // namespace

Launch launchOf(const std::shared_ptr<const ScanLoop>& loop) {
  const auto shards = std::make_shared<std::deque<ShardLaunch>>();
  while (std::ssize(*shards) < loop->shards) shards->emplace_back(loop, std::ssize(*shards));
  const auto work = static_cast<int64_t>(std::min(loop->work * static_cast<double>(loop->iterations), 1e18));
  return [shards, work](std::span<std::byte* const> pointers, std::byte* scratch) {
    parallelForRanges(std::ssize(*shards), work, [&](int64_t begin, int64_t end) {
      for (int64_t shard = begin; shard < end; ++shard) (*shards)[static_cast<size_t>(shard)](pointers, scratch);
    });
  };
}

}  // namespace dodiff
