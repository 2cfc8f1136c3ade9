#include "runtime/training/data/batches.h"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <set>

#include <fmt/format.h>

#include "graph/support/fail.h"
#include "graph/tensor/dispatch.h"
#include "graph/tensor/limits.h"
#include "graph/tensor/random.h"

namespace dodiff {
namespace {

/// The positions of the two least and the two greatest values.
template <class T>
std::set<size_t> extremesOf(std::span<const T> values) {
  const auto [least, greatest] = std::ranges::minmax(values);
  T nextLeast = greatest;
  T nextGreatest = least;
  for (const T value : values) {
    if (value > least) nextLeast = std::min(nextLeast, value);
    if (value < greatest) nextGreatest = std::max(nextGreatest, value);
  }
  std::set<size_t> positions;
  for (const T value : {least, nextLeast, nextGreatest, greatest})
    positions.insert(std::ranges::find(values, value) - values.begin());
  return positions;
}

RandomStream epochStream(uint64_t seed, int64_t epoch) {
  return RandomStream(seed).fork("epoch").fork(static_cast<uint64_t>(epoch));
}

}  // namespace

Batch selectArrays(const TensorMap& arrays, const std::vector<std::string>& names) {
  Batch batch{.examples = 1};
  const std::string* first = nullptr;
  for (const std::string& name : names) {
    const Tensor& array = batch.arrays[name] = arrayNamed(arrays, name);
    if (array.rank() == 0) continue;
    if (first != nullptr && array.shape()[0] != batch.examples) {
      fail("the array {:?} has {} examples, but {:?} has {}", name, array.shape()[0], *first, batch.examples);
    }
    first = &name;
    batch.examples = array.shape()[0];
  }
  return batch;
}

Batches::Batches(const DataSet& data, std::vector<std::string> names, const Batching& batching)
    : source_(std::get_if<BatchSource>(&data.content())), names_(std::move(names)), batching_(batching) {
  if (source_ != nullptr && !*source_) fail("the batch source is an empty function");
  if (source_ != nullptr) return;
  Batch all = selectArrays(std::get<TensorMap>(data.content()), names_);
  arrays_ = std::move(all.arrays);
  order_ = firstExamples(all.examples);
  if (order_.empty()) fail("the arrays have no examples");
  if (epochLength() == 0)
    fail("the arrays have {} examples, which is no full batch of {}", order_.size(), batching.batchSize);
}

std::vector<Type> Batches::typesFor(const Feeds& feeds) const {
  std::vector<Type> types = feeds.types();
  if (source_ != nullptr || fixedBatchSize(feeds)) return types;
  for (size_t i = 0; i < types.size(); ++i) {
    Shape& shape = types[i].shape.emplace(toShape(arrays_.at(feeds.names()[i]).shape()));
    if (!shape.empty()) shape[0] = "examples";
  }
  return types;
}

std::optional<int64_t> Batches::epochLength() const {
  if (source_ != nullptr) return std::nullopt;
  return std::ssize(order_) - (batching_.skipShortBatch ? std::ssize(order_) % batching_.batchSize : 0);
}

/// The Fisher-Yates shuffle. Unlike std::shuffle, it gives the same order with every standard library.
void Batches::arrange(int64_t epoch) {
  if (!batching_.shuffle || std::exchange(arrangedEpoch_, epoch) == epoch) return;
  const RandomStream stream = epochStream(batching_.seed, epoch);
  std::iota(order_.begin(), order_.end(), 0);
  for (size_t left = order_.size(); left > 1; --left) std::swap(order_[left - 1], order_[stream.bits(left) % left]);
}

std::span<const size_t> Batches::shareOf(std::span<const size_t> chosen) const {
  const auto border = [&](int rank) { return chosen.begin() + (std::ssize(chosen) * rank / batching_.rankCount); };
  return {border(batching_.rank), border(batching_.rank + 1)};
}

std::optional<Batch> Batches::next(TrainingProgress& position) {
  checkCancelled();
  if (source_ != nullptr) {
    const std::optional<TensorMap> given =
        (*source_)({position.epochs, position.batchesInEpoch, epochStream(batching_.seed, position.epochs).bits(0),
                    batching_.rank, batching_.rankCount});
    if (!given) return std::nullopt;
    ++position.batchesInEpoch;
    return selectArrays(*given, names_);
  }
  const int64_t count = std::min(batching_.batchSize, *epochLength() - position.examplesInEpoch);
  if (count <= 0) return std::nullopt;
  arrange(position.epochs);
  const std::span<const size_t> numbers = std::span(order_).subspan(position.examplesInEpoch, count);
  const std::span<const size_t> chosen = shareOf(numbers);
  ++position.batchesInEpoch;
  position.examplesInEpoch += count;
  return Batch{examplesOf(arrays_, chosen), std::ssize(chosen), numbers};
}

void Batches::retain(Batch& batch) const {
  if (source_ == nullptr) return;
  for (Tensor& array : batch.arrays | std::views::values) array = retained(array);
}

std::string Batches::findNonFinite(const Feeds& feeds, const Batch& batch, int64_t index) const {
  if (source_ == nullptr) return dodiff::findNonFinite(feeds, arrays_, batch.numbers);
  const std::string found = dodiff::findNonFinite(feeds, batch.arrays);
  return found.empty() ? "" : fmt::format("in batch {}, {}", index, found);
}

void Batches::check(const Feeds& feeds) const {
  if (source_ != nullptr) return;
  for (size_t i = 0; i < feeds.names().size(); ++i) {
    const std::string& name = feeds.names()[i];
    if (!isFloat(feeds.types()[i].dtype)) convertArray(arrays_.at(name), feeds.types()[i].dtype, name);
  }
  const auto checkBatchOf = [&](int64_t count, std::string_view advice) {
    const std::span<const size_t> chosen = shareOf(std::span(order_).first(count));
    if (chosen.empty()) return;
    withContext([&] { return fmt::format("a batch of {} does not fit{}", count, advice); },
                [&] { toInputs(feeds, examplesOf(arrays_, chosen)); });
  };
  const int64_t length = *epochLength();
  checkBatchOf(std::min(length, batching_.batchSize), "");
  if (length > batching_.batchSize)
    checkBatchOf(length % batching_.batchSize, ", but skipShortBatch leaves this last one out");
}

void Batches::probeExtremes(const Feeds& feeds, const std::function<void(const TensorMap&)>& probe) const {
  if (source_ != nullptr) return;
  const size_t batchSize = shareOf(std::span(order_).first(std::min(*epochLength(), batching_.batchSize))).size();
  for (size_t i = 0; i < feeds.names().size() && batchSize > 0; ++i) {
    const std::string& name = feeds.names()[i];
    const DType dtype = feeds.types()[i].dtype;
    if (!isInteger(dtype) || arrays_.at(name).size() == 0) continue;
    const Tensor array = arrays_.at(name).castTo(dtype);
    dispatch<Kinds::integer>(dtype, [&]<class T>() {
      const std::span<const T> values = array.values<T>();
      for (const size_t position : extremesOf(values)) {
        const size_t example = position / std::max<size_t>(values.size() / order_.size(), 1);
        withContext(
            [&] { return fmt::format("example {}, where the array {:?} holds {}", example, name, values[position]); },
            [&] { probe(examplesOf(arrays_, std::vector(batchSize, example))); });
      }
    });
  }
}

}  // namespace dodiff
