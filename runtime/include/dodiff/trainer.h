#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include <dodiff/executable.h>
#include <dodiff/fit.h>
#include <dodiff/sdvariable.h>
#include <dodiff/training.h>

namespace dodiff {

/// A handle to one of the trainers of a `SameDiff`, from `SameDiff::trainer`. Each has its own loss, variables,
/// configuration, compiled step, progress, updater state and random draws. Its functions are those of `SameDiff`.
///
/// It stays valid when the SameDiff is moved or edited. Once that is destroyed or assigned to, or the trainer is
/// removed, any use throws.
class DODIFF_API Trainer {
 public:
  /// An empty handle. Any use throws.
  Trainer() = default;

  SDVariable loss() const;
  /// Its floating-point variables that are neither frozen nor a batch norm's running statistics.
  std::vector<SDVariable> trainableVariables() const;
  void setTrainingConfig(const TrainingConfig& config) const;
  TrainingConfig getTrainingConfig() const;

  History fit(const DataSet& data, const FitOptions& options) const;
  History fit(const DataSet& data, int64_t epochs = 1) const;
  double fitBatch(const TensorMap& batch) const;
  std::vector<KernelProfile> profileTraining(const TensorMap& batch, int repeats = 10) const;
  TrainingProgress getTrainingProgress() const;
  void resetTraining() const;

 private:
  friend class SameDiff;
  struct Impl;
  explicit Trainer(const Impl& impl);

  std::shared_ptr<const Impl> impl_;
};

}  // namespace dodiff
