#pragma once

#include "runtime/training/update/finite_guard.h"

namespace dodiff {

/// Applies formulas to whole slots, in place, as one program.
class DenseUpdate {
 public:
  DenseUpdate(Formulas formulas, const CompileOptions& options);
  DenseUpdate(const DenseUpdate&) = delete;
  DenseUpdate& operator=(const DenseUpdate&) = delete;

  /// As `FiniteGuard::findFault`. It changes nothing.
  std::optional<std::string> findFault();
  /// Only after that has found none.
  void apply(Profile* profile);

 private:
  void compileDryRun();

  Formulas formulas_;
  CompileOptions options_;
  FiniteGuard guard_;
  Procedure procedure_;
  std::optional<Procedure> dryRun_;
  std::vector<StateSlot> extremes_;
};

}  // namespace dodiff
