#pragma once

#include <functional>
#include <span>

#include <dodiff/distributed.h>

#include "runtime/training/procedure.h"
#include "runtime/training/sparse_gradient.h"

namespace dodiff {

/// The ranks of one data-parallel call of `fit`, or a process by itself. All functions but the accessors are
/// collective: every rank has to call them, in the same order.
class ProcessGroup {
 public:
  explicit ProcessGroup(std::shared_ptr<Communicator> communicator = nullptr);

  int rank() const { return rank_; }
  int rankCount() const { return rankCount_; }

  /// Runs `action`, and then all-reduces `numbers` by summing. If `action` throws on one rank, this throws on all, so
  /// that none is left waiting.
  void collectively(const std::function<void()>& action, std::span<double> numbers = {});
  /// Sums f32 and f64 slots over the ranks, in place. They travel in buckets of a few megabytes: small ones packed
  /// together, and large ones in pieces.
  void allReduce(std::span<const StateSlot> slots);
  /// Only the rows that some rank has used travel. Afterwards all ranks hold those, in the same order.
  void allReduce(SparseGradient& gradient);
  /// From rank 0.
  void broadcast(std::span<const StateSlot> slots);
  /// Throws unless all ranks give the same text.
  void checkAgreement(const std::string& description);

 private:
  /// The numbers of all ranks, one rank after the other.
  std::vector<int64_t> allGather(std::span<const int64_t> own);
  void sumInBuckets(Tensor tensor);

  std::shared_ptr<Communicator> communicator_;
  int rank_ = 0;
  int rankCount_ = 1;
  std::vector<std::byte> packed_;
};

}  // namespace dodiff
