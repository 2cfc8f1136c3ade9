#pragma once

#include <functional>
#include <span>

#include <dodiff/distributed.h>

#include "runtime/training/procedure.h"

namespace dodiff {

/// The ranks of one call of `fit`, or a process by itself. Each function has to be called on all ranks.
class Team {
 public:
  explicit Team(std::shared_ptr<Communicator> communicator = nullptr);

  int rank() const { return rank_; }
  int rankCount() const { return rankCount_; }

  /// Runs `action`, and then sums `numbers` over the ranks. If it throws on one rank, this throws on all, so that none
  /// is left waiting.
  void together(const std::function<void()>& action, std::span<double> numbers = {});
  /// Sums f32 and f64 cells. Small ones travel together, and large ones in pieces, in buckets of a few megabytes.
  void sum(std::span<const Cell> cells);
  void broadcast(std::span<const Cell> cells);
  /// Throws unless all ranks give the same text.
  void checkAgreement(const std::string& description);

 private:
  std::shared_ptr<Communicator> communicator_;
  int rank_ = 0;
  int rankCount_ = 1;
  std::vector<std::byte> packed_;
};

}  // namespace dodiff
