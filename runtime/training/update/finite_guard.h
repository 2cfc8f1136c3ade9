#pragma once

#include <absl/functional/function_ref.h>

#include "runtime/training/update/formulas.h"
#include "runtime/training/update/interval_analysis.h"

namespace dodiff {

/// Tells beforehand whether formulas will give finite values. They can then be applied in place, all or nothing,
/// without a copy to roll back to. An element that was NaN or infinite before may stay so.
///
/// It keeps bounds on each slot that they change, and advances them by interval arithmetic, which reads no tensor. If
/// the bounds cannot rule out a NaN or an infinity, or something else has written a slot, a dry run computes the new
/// values first, without storing them. That also makes the bounds tight again.
class FiniteGuard {
 public:
  /// Widens the bounds for each change, which start at 0, to its `extremes`.
  using DryRun = absl::FunctionRef<void(std::span<Bounds>)>;

  /// The formulas have to outlive the guard.
  explicit FiniteGuard(const Formulas& formulas);

  /// For each change, its least and its greatest new value as f32 or f64, among the elements that have to be finite.
  Variables extremes() const;

  /// The name of a change that would give a value that is not finite, if there is one.
  std::optional<std::string> findFault(DryRun dryRun);
  /// To be called when the changes have been made to all elements. If not, the next check is a dry run.
  void noteApplied();

 private:
  bool provesFinite();

  const Formulas& formulas_;
  IntervalAnalysis analysis_;
  /// For each changed slot: its bounds, and the version that they hold for, if there is one.
  std::vector<Bounds> bounds_;
  std::vector<uint64_t> versions_;
};

/// The least bounds that hold both. They are NaN where either is.
Bounds hull(Bounds a, Bounds b);

}  // namespace dodiff
