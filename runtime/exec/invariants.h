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
  Invariants(const Graph& graph, const Schedule& schedule);

  /// What they would take: the constants, variables and results of the prelude that the steps read, equal ones once.
  static size_t bytesOf(const Schedule& schedule);

  /// False once a variable has changed.
  bool isCurrent() const;
  /// The start of each buffer that the schedule's steps read. Null for those that change with the run.
  const std::vector<std::byte*>& addresses() const { return addresses_; }

 private:
  void derive(const Graph& graph, const Schedule& schedule, std::vector<size_t> readersLeft);
  void run(const Schedule& schedule, const Step& step);
  void keepOnlyPacked(const Schedule& schedule, const Step& step) const;

  std::vector<std::pair<const StoredVariable*, uint64_t>> versions_;
  std::vector<std::byte*> addresses_;
  std::vector<std::shared_ptr<Derivation>> derivations_;
  std::vector<std::shared_ptr<std::byte>> derived_;
};

}  // namespace dodiff
