#pragma once

#include <optional>

#include "runtime/exec/plan.h"

namespace dodiff {

/// Holds one run to `CompileOptions::memoryBudget`. That counts the arena of the partition that is running, and the
/// tensors that partitions hand to each other.
///
/// Accounts nest. While one lives, the runs on its thread report to it and go on, so that its message has a budget
/// which suits them all.
class MemoryAccount {
 public:
  /// A budget of 0 is none.
  explicit MemoryAccount(size_t budget);
  MemoryAccount(const MemoryAccount&) = delete;
  MemoryAccount& operator=(const MemoryAccount&) = delete;
  ~MemoryAccount();

  /// What remains for an arena beside that many bytes of such tensors. Absent if there is no budget.
  std::optional<size_t> leftBeside(size_t heldBytes) const;
  /// Notes what a partition needs. One that runs op by op has no plan.
  void add(size_t heldBytes, const MemoryPlan& plan = {});
  /// Throws if a partition has exceeded the budget, and names the least budget that all of them meet.
  /// A nested account leaves that to the outermost.
  void check() const;

 private:
  void raiseTo(size_t needed, size_t neededWithoutRecomputing);
  bool isNested() const { return outer_ != nullptr && outer_->budget_ == budget_; }

  size_t budget_;
  MemoryAccount* outer_;
  size_t needed_ = 0;
  size_t neededWithoutRecomputing_ = 0;
};

}  // namespace dodiff
