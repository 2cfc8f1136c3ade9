#pragma once

#include <optional>
#include <span>

#include <dodiff/data_set.h>
#include <dodiff/history.h>

#include "graph/tensor/random.h"
#include "runtime/training/data/example_arrays.h"
#include "runtime/training/data/examples.h"

namespace dodiff {

struct Batching {
  int64_t batchSize = 1;
  bool shuffle = false;
  bool skipShortBatch = false;
  uint64_t seed = 0;
  int rank = 0;
  int rankCount = 1;
  /// Unless 0, shuffling puts examples of like length into groups of this size.
  int64_t lengthGroup = 0;
};

/// One rank's share of a batch. It may have no examples.
struct Batch {
  TensorMap arrays;
  int64_t examples = 0;
  /// For data in arrays: the numbers of the batch's examples, over all ranks. They last for the epoch.
  std::span<const size_t> numbers{};
  /// For each ragged array, the lengths of its sequences before they were padded.
  std::map<std::string, Sizes> lengths{};
};

/// A data set, batch by batch.
class Batches {
 public:
  /// Takes the arrays for these feeds, and throws if one is missing or they differ in their numbers of examples. `data`
  /// has to outlive it.
  Batches(const DataSet& data, BatchFeeds feeds, const Batching& batching);

  /// The batch at this position in an epoch, and advances the position. Absent at the end of the epoch.
  std::optional<Batch> next(TrainingProgress& position);
  /// Copies what the batch borrows from a source, which may reuse that memory for the next batch.
  void retain(Batch& batch) const;
  /// The types of the batches for these placeholders. For data in arrays, all sizes are known but the number of
  /// examples and the lengths that they are padded to.
  std::vector<Type> typesFor(const Feeds& feeds) const;
  /// Arrays with the sizes of this rank's share of a full batch. None for a source.
  TensorMap sample() const;
  /// The examples that an epoch takes, over all ranks. Absent for a source.
  std::optional<int64_t> epochLength() const;

  /// As `dodiff::findNonFinite`, for the batch with this index in its epoch.
  std::string findNonFinite(const Feeds& feeds, const Batch& batch, int64_t index) const;

  /// Throws unless the arrays can be converted and padded. It calls `checkBatch` with a batch of each size.
  void check(const std::function<void(const TensorMap&)>& checkBatch) const;
  /// Looks for labels and indices that are out of range, before training starts. For each array that feeds integers, it
  /// takes the examples with the two least and the two greatest values, since the extreme one may mean "ignore", and
  /// calls `probe` with a full batch of copies of each. An Error from `probe` gains the array's name and the example's
  /// number. It also probes batches with padding.
  void probeExtremes(const std::function<void(const TensorMap&)>& probe) const;

 private:
  /// This rank's part of a batch's examples.
  std::span<const size_t> shareOf(std::span<const size_t> chosen) const;
  /// The size of this rank's part of the first batch.
  size_t shareSize() const;
  void arrange(int64_t epoch);
  void groupByLength(const RandomStream& stream);
  /// For each ragged array, a share of a batch that needs as much padding in it as any.
  std::vector<std::vector<size_t>> mostPadded() const;

  const BatchSource* source_;
  BatchFeeds feeds_;
  Batching batching_;
  /// Absent for a source.
  std::optional<ExampleArrays> arrays_;
  std::vector<size_t> order_;
  std::optional<int64_t> arrangedEpoch_;
};

/// All of the arrays as one batch, in which they may differ in length. Ragged ones are padded.
Batch wholeBatch(const TensorMap& arrays, const BatchFeeds& feeds);

/// The batch's labels and the predictions for them. If the labels are ragged and each position has a prediction, both
/// lose their padding, and have one axis for all positions.
std::pair<Tensor, Tensor> withoutPadding(const Batch& batch, const std::string& labels, const Tensor& predictions);

}  // namespace dodiff
