#pragma once

#include <chrono>

#include "runtime/training/sparse_gradient.h"
#include "runtime/training/update/finite_guard.h"
#include "runtime/training/update/updaters.h"

namespace dodiff {

/// Applies formulas to an embedding table and its updater state, given a sparse gradient.
///
/// The formulas are compiled for one *block* of rows, which fits in the cache. For each block of the rows that can
/// change, a thread writes out the gradient and runs them: in place if the rows are adjacent, and else on a copy.
class RowUpdate {
 public:
  /// What `Formulas::block` has to be.
  static Sizes blockFor(const SparseGradient& gradient);

  /// The first change is that of the table. `gradientBlock` is the leaf for `gradient`, which has to outlive the
  /// update.
  RowUpdate(Formulas formulas, const SDVariable& gradientBlock, const SparseGradient& gradient, ChangingRows changing,
            const CompileOptions& options);
  RowUpdate(const RowUpdate&) = delete;
  RowUpdate& operator=(const RowUpdate&) = delete;

  /// As `FiniteGuard::findFault`. It changes nothing.
  std::optional<std::string> findFault();
  /// Only after that has found none.
  void apply(Profile* profile);

 private:
  /// The memory of one thread.
  struct Workspace {
    /// Of the current block.
    std::vector<int64_t> rows;
    /// A block of each changed slot, and then of the gradient.
    std::vector<Tensor> blocks;
    /// The executors' operands. The inputs are views in the order of `blocks`, and then the scalars.
    std::vector<Tensor> inputs;
    std::vector<Tensor> outputs;
    std::vector<Tensor> extremes;
    std::vector<Bounds> bounds;
  };

  std::unique_ptr<GraphExecutor> compile(const Variables& outputs, const std::vector<Donation>& donations) const;
  std::vector<uint64_t> stateVersions() const;
  void findRowsWithState();
  void addUsedRow(int64_t row);
  void chooseRows();
  int64_t rowCount() const;
  size_t rowBytes(size_t change) const;
  /// Calls `action(workspace, isInPlace)` for each block, with its inputs and outputs set.
  void forEachBlock(const std::function<void(Workspace&, bool)>& action);
  Workspace& workspaceOf(int thread);
  bool load(int64_t block, Workspace& workspace) const;
  void store(const Workspace& workspace) const;
  void dryRun(std::span<Bounds> bounds);

  Formulas formulas_;
  const SparseGradient& gradient_;
  ChangingRows changing_;
  CompileOptions options_;
  FiniteGuard guard_;
  ValueIds inputs_;
  std::vector<StateSlot> scalars_;
  std::unique_ptr<GraphExecutor> update_;
  std::unique_ptr<GraphExecutor> dryRun_;

  /// For `ChangingRows::everUsed`: those rows, and for each row whether it is one.
  std::vector<int64_t> everUsed_;
  std::vector<bool> wasUsed_;
  /// The versions of the state tensors that those two are right for.
  std::vector<uint64_t> knownVersions_;
  /// The rows of this step, unless all change.
  std::span<const int64_t> rows_;
  /// The memory of each changed slot, in this step.
  std::vector<std::byte*> arrays_;
  std::vector<Workspace> workspaces_;
  /// Of this step's `findFault`. A profile counts that too.
  std::chrono::duration<double> checkTime_{};
};

}  // namespace dodiff
