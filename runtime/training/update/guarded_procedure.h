#pragma once

#include <optional>

#include "runtime/training/procedure.h"
#include "runtime/training/update/interval_analysis.h"

namespace dodiff {

/// Elementwise assignments that happen in place, and only if all of them give finite values: all or nothing, without a
/// copy to roll back to.
///
/// It keeps bounds on each slot that it assigns to, and advances them by interval arithmetic, which reads no tensor. If
/// the bounds cannot rule out a NaN or an infinity, or something else has written a slot, a dry run computes the new
/// values first, without storing them. That also makes the bounds tight again.
class GuardedProcedure {
 public:
  struct Change {
    StateSlot slot;
    SDVariable value;
  };

  /// `formulas` has no assignments yet. The new values follow from the old ones and from `operands`.
  GuardedProcedure(Assignments formulas, const Variables& operands, std::vector<Change> changes,
                   const CompileOptions& options);

  /// Takes bounds on each operand. If a change would give a value that is not finite, it returns its index, and changes
  /// nothing. An element that was NaN or infinite before may stay so.
  std::optional<size_t> run(std::span<const Bounds> operands, Profile* profile);

  const std::vector<Change>& changes() const { return changes_; }

 private:
  bool provesFinite(std::span<const Bounds> operands);
  std::optional<size_t> dryRun();
  void compileDryRun();

  Assignments formulas_;
  std::vector<Change> changes_;
  CompileOptions options_;
  IntervalAnalysis analysis_;
  Procedure procedure_;

  /// For each changed slot: its bounds, and the version that they hold for. There are no versions before a run.
  std::vector<Bounds> bounds_;
  std::vector<uint64_t> versions_;

  std::optional<Procedure> dryRun_;
  /// The least and the greatest new value of each change.
  std::vector<std::pair<StateSlot, StateSlot>> extremes_;
};

}  // namespace dodiff
