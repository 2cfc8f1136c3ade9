#include "runtime/exec/memory_account.h"

#include <algorithm>
#include <utility>

#include "graph/support/fail.h"
#include "runtime/exec/print_plan.h"

namespace dodiff {
namespace {

thread_local MemoryAccount* innermostAccount = nullptr;

}  // namespace

MemoryAccount::MemoryAccount(size_t budget) : budget_(budget), outer_(std::exchange(innermostAccount, this)) {}

MemoryAccount::~MemoryAccount() {
  innermostAccount = outer_;
  if (isNested()) outer_->raiseTo(needed_, neededWithoutRecomputing_);
}

std::optional<size_t> MemoryAccount::leftBeside(size_t heldBytes) const {
  if (budget_ == 0) return std::nullopt;
  return budget_ - std::min(heldBytes, budget_);
}

void MemoryAccount::add(size_t heldBytes, const MemoryPlan& plan) {
  raiseTo(heldBytes + plan.arena.bytes, heldBytes + plan.bytesWithoutRecomputing);
}

void MemoryAccount::raiseTo(size_t needed, size_t neededWithoutRecomputing) {
  needed_ = std::max(needed_, needed);
  neededWithoutRecomputing_ = std::max(neededWithoutRecomputing_, neededWithoutRecomputing);
}

void MemoryAccount::check() const {
  if (budget_ == 0 || needed_ <= budget_ || isNested()) return;
  const auto spelled = [](size_t bytes) {
    constexpr size_t kKilobyte = 1000;
    const std::string exact = fmt::format("{} bytes", bytes);
    return bytes < kKilobyte ? exact : fmt::format("{} ({})", exact, withPrefix(static_cast<double>(bytes), "B"));
  };
  fail("these inputs need a memory budget of at least {}, but it is {}; with {}, nothing would be recomputed",
       spelled(needed_), spelled(budget_), spelled(neededWithoutRecomputing_));
}

}  // namespace dodiff
