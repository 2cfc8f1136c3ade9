#pragma once

#include <memory>
#include <vector>

#include "runtime/schedule/schedule.h"

namespace dodiff {

struct Derivation;

/// A snapshot of a schedule's constants and variables, and the results of its prelude, such as packed weights. These
/// results are memoized for the whole process: plans that compute the same from the same weights share one copy.
class Invariants {
 public:
  /// Runs the steps of the prelude whose results no plan holds yet.
  explicit Invariants(const Schedule& schedule);

  /// False once a variable has changed.
  bool isCurrent() const;
  /// The start of each buffer that the schedule's steps read. Null for those that are not invariant.
  const std::vector<std::byte*>& addresses() const { return addresses_; }

 private:
  void derive(const Schedule& schedule);
  void run(const Schedule& schedule, const Step& step);

  std::vector<std::pair<const StoredVariable*, uint64_t>> versions_;
  std::vector<std::byte*> addresses_;
  std::vector<std::shared_ptr<Derivation>> derivations_;
  std::vector<std::shared_ptr<std::byte>> derived_;
};

}  // namespace dodiff
