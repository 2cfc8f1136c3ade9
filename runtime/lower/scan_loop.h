#pragma once

// The run-time half of a scan: the loop that launches the body's kernels. scan.cpp builds its description.

#include <memory>
#include <optional>
#include <vector>

#include "runtime/lower/lowering.h"

namespace dodiff {

/// A scan whose body has been lowered. If the rows of a batch are independent, the batch is cut into *shards*: the body
/// is then that of one shard, and each shard runs all its iterations on a thread of its own.
struct ScanLoop {
  /// Where a buffer of the body lies, as an affine function of the iteration and the shard. Distances are in bytes.
  struct Address {
    /// The base: one of the scan's operands or, for the index after the last, its scratch memory.
    size_t pointer = 0;
    int64_t offset = 0;
    int64_t perIteration = 0;
    int64_t perShard = 0;
  };

  /// A loop-carried value, which is double-buffered. The first iteration reads `first`. The iterations write `result`
  /// and `spare` in turn, so that the last one writes `result`.
  struct CarriedState {
    /// The body's buffers for the old and the new value.
    BufferId read = 0;
    BufferId written = 0;
    size_t bytes = 0;
    Address first;
    Address result;
    Address spare;
    /// In the place of those two, for a state that the scan also stacks: its values lie one after the other, and each
    /// iteration reads this one and writes the next.
    std::optional<Address> history;
  };

  /// For a loop that ends when its body says so.
  struct Exit {
    /// The operand that says whether to begin.
    size_t begins = 0;
    /// The body's buffer that says whether to go on.
    BufferId goesOn = 0;
    /// The operand that gets the number of iterations.
    size_t count = 0;
  };

  /// The schedule refers to it.
  std::shared_ptr<const Lowering> body;
  Schedule schedule;
  /// With an exit, it only decides which buffer the first iteration writes.
  int64_t iterations = 1;
  std::optional<Exit> exit;
  int64_t shards = 1;
  /// For each shard: the body's arena, and then a spare buffer for each state.
  size_t scratchBytes = 0;
  /// FLOPs plus bytes, for one iteration of one shard.
  double work = 0;
  /// For each buffer of the body.
  std::vector<Address> addresses;
  std::vector<CarriedState> states;
  /// The buffers that are contiguous items of a sequence or of a stack.
  std::vector<BufferId> streams;
};

Launch launchOf(const std::shared_ptr<const ScanLoop>& loop);

}  // namespace dodiff
