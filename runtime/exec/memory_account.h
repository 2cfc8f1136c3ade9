#pragma once

#include <optional>

#include "runtime/exec/plan.h"

namespace dodiff {

/// Holds one run to `CompileOptions::memoryBudget`. That counts the arena of the partition that is running, and the
/// tensors that partitions hand to each other.
class MemoryAccount {
 public:
  /// A budget of 0 is none.
  explicit MemoryAccount(size_t budget) : budget_(budget) {}

  /// What remains for an arena beside that many bytes of such tensors. Absent if there is no budget.
  std::optional<size_t> leftBeside(size_t heldBytes) const;
  /// Notes what a partition needs. One that runs op by op has no plan.
  void add(size_t heldBytes, const MemoryPlan& plan = {});
  /// Throws if a partition has exceeded the budget, and names the least budget that all of them meet.
  void check() const {
    if (budget_ > 0 && needed_ > budget_) refuse();
  }

 private:
  [[noreturn]] void refuse() const;

  size_t budget_;
  size_t needed_ = 0;
  size_t neededWithoutRecomputing_ = 0;
};

}  // namespace dodiff
