#include "runtime/exec/memory_account.h"

#include <algorithm>

#include "graph/support/fail.h"
#include "runtime/exec/print_plan.h"

namespace dodiff {

std::optional<size_t> MemoryAccount::leftBeside(size_t heldBytes) const {
  if (budget_ == 0) return std::nullopt;
  return budget_ - std::min(heldBytes, budget_);
}

void MemoryAccount::add(size_t heldBytes, const MemoryPlan& plan) {
  needed_ = std::max(needed_, heldBytes + plan.arena.bytes);
  neededWithoutRecomputing_ = std::max(neededWithoutRecomputing_, heldBytes + plan.bytesWithoutRecomputing);
}

void MemoryAccount::refuse() const {
  const auto spelled = [](size_t bytes) {
    constexpr size_t kKilobyte = 1000;
    const std::string exact = fmt::format("{} bytes", bytes);
    return bytes < kKilobyte ? exact : fmt::format("{} ({})", exact, withPrefix(static_cast<double>(bytes), "B"));
  };
  fail("these inputs need a memory budget of at least {}, but it is {}; with {}, nothing would be recomputed",
       spelled(needed_), spelled(budget_), spelled(neededWithoutRecomputing_));
}

}  // namespace dodiff
