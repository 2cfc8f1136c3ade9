#pragma once

#include <optional>
#include <span>

#include <dodiff/data_set.h>
#include <dodiff/history.h>

#include "runtime/exec/feeds.h"

namespace dodiff {

/// The arrays for these placeholders, in their order and with their element types.
/// Throws if one is missing, has a value that the type cannot hold, or does not fit.
std::vector<Tensor> conformed(const Feeds& feeds, const TensorMap& arrays);

/// The number of examples that the placeholders demand, if they do.
std::optional<int64_t> fixedBatchSize(const Feeds& feeds);

/// The numbers from 0 up to `count`. Throws if they would take more memory than the limit allows.
std::vector<size_t> firstExamples(int64_t count);

/// The chosen examples. Those that lie in a row are not copied. An array of rank 0 stays as it is.
Tensor examplesOf(const Tensor& array, std::span<const size_t> chosen);
TensorMap examplesOf(const TensorMap& arrays, std::span<const size_t> chosen);

/// For a message: where these arrays first hold a NaN or an infinity, as their placeholders' types have it, such as
/// `example 7 holds NaN in the array "x"`. Empty if they do not. With `chosen`, it looks only at those examples.
std::string findNonFinite(const Feeds& feeds, const TensorMap& arrays, std::span<const size_t> chosen = {});

struct Batching {
  int64_t batchSize = 1;
  bool shuffle = false;
  bool skipShortBatch = false;
  uint64_t seed = 0;
  int rank = 0;
  int rankCount = 1;
};

/// One rank's share of a batch. It may have no examples.
struct Batch {
  TensorMap arrays;
  int64_t examples = 0;
  /// For data in arrays: the numbers of the batch's examples, over all ranks. They last for the epoch.
  std::span<const size_t> numbers{};
};

/// A data set, batch by batch.
class Batches {
 public:
  /// Takes the arrays of these names, and throws if one is missing or they differ in length. `data` has to outlive it.
  Batches(const DataSet& data, std::vector<std::string> names, const Batching& batching);

  /// The batch at this position in an epoch, which it moves on. Nothing at the end of the epoch.
  std::optional<Batch> next(TrainingProgress& position);
  /// Lets the batch outlast the next one, for which a source may use the same memory.
  void retain(Batch& batch) const;
  /// The types of the batches, as these placeholders take them. Arrays settle all sizes but a free number of examples.
  std::vector<Type> typesFor(const Feeds& feeds) const;
  /// The examples that an epoch takes, over all ranks. Absent for a source.
  std::optional<int64_t> epochLength() const;

  /// As the function above, for the batch with this index in its epoch.
  std::string findNonFinite(const Feeds& feeds, const Batch& batch, int64_t index) const;

  /// Throws unless every batch of the arrays will fit the placeholders.
  void check(const Feeds& feeds) const;
  /// Gives `probe` full batches of single examples: those with the two least and the two greatest values of each array
  /// that feeds integers. So if any label or index is out of range, one of these is, even beside a value that means
  /// "ignore". An Error from `probe` gains the array's name and the example's number.
  void probeExtremes(const Feeds& feeds, const std::function<void(const TensorMap&)>& probe) const;

 private:
  /// This rank's part of a batch's examples.
  std::span<const size_t> shareOf(std::span<const size_t> chosen) const;
  void arrange(int64_t epoch);

  const BatchSource* source_;
  std::vector<std::string> names_;
  Batching batching_;
  TensorMap arrays_;
  std::vector<size_t> order_;
  std::optional<int64_t> arrangedEpoch_;
};

/// The named arrays and their length. It is 1 if none has an axis. Throws if one is missing or they differ in length.
Batch selected(const TensorMap& arrays, const std::vector<std::string>& names);

}  // namespace dodiff
