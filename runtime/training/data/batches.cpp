#include "runtime/training/data/batches.h"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <set>

#include <fmt/ranges.h>

#include "graph/support/fail.h"
#include "graph/support/lists.h"
#include "graph/tensor/chunks.h"
#include "graph/tensor/dispatch.h"
#include "graph/tensor/limits.h"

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

/// The same for an array as the type `dtype` has it, with the values.
std::map<size_t, std::string> extremesOf(const Tensor& array, DType dtype) {
  std::map<size_t, std::string> extremes;
  dispatch<Kinds::integer>(dtype, [&]<class T>() {
    std::vector<T> candidates;
    std::vector<size_t> positions;
    forEachChunk(array, [&](const Tensor& chunk, int64_t start) {
      const Tensor converted = chunk.castTo(dtype);
      for (const size_t position : extremesOf(converted.values<T>())) {
        candidates.push_back(converted.values<T>()[position]);
        positions.push_back(start + position);
      }
    });
    for (const size_t i : extremesOf<T>(candidates)) extremes[positions[i]] = fmt::to_string(candidates[i]);
  });
  return extremes;
}

RandomStream epochStream(uint64_t seed, int64_t epoch) {
  return RandomStream(seed).fork("epoch").fork(static_cast<uint64_t>(epoch));
}

/// The Fisher-Yates shuffle, of whole groups of that size. Unlike std::shuffle, it gives the same order with every
/// standard library.
void shuffleGroups(std::span<size_t> order, size_t size, const RandomStream& stream) {
  for (size_t left = order.size() / size; left > 1; --left) {
    const size_t other = stream.bits(left) % left;
    if (other != left - 1)
      std::ranges::swap_ranges(order.subspan((left - 1) * size, size), order.subspan(other * size, size));
  }
}

/// A batch counts unless it holds nothing at all: images without boxes still have a loss.
int64_t exampleCountOf(const TensorMap& arrays, const BatchFeeds& feeds) {
  if (const std::optional<int64_t> length = commonLength(arrays)) return *length;
  const auto isEmpty = [](const Tensor& array) { return array.rank() == 0 || array.size() == 0; };
  if (std::ranges::all_of(arrays | std::views::values, isEmpty)) return 0;
  const auto counted = arrays.find(feeds.counted());
  return counted == arrays.end() || isEmpty(counted->second) ? 1 : counted->second.shape()[0];
}

std::map<std::string, Sizes> lengthsOf(const ExampleArrays& arrays, const BatchFeeds& feeds,
                                       std::optional<std::span<const size_t>> chosen) {
  std::map<std::string, Sizes> lengths;
  for (const std::string& name : feeds.arrayNames()) {
    const Sequences* sequences = arrays.sequences(name);
    if (sequences == nullptr) continue;
    const auto lengthOf = [&](size_t example) { return sequences->lengthOf(example); };
    lengths[name] = chosen ? mapped(*chosen, lengthOf) : mapped(firstExamples(sequences->count()), lengthOf);
  }
  return lengths;
}

}  // namespace

Batch wholeBatch(const TensorMap& arrays, const BatchFeeds& feeds) {
  const ExampleArrays needed(arrays, feeds);
  Batch batch{.arrays = needed.whole(), .lengths = lengthsOf(needed, feeds, std::nullopt)};
  batch.examples = exampleCountOf(batch.arrays, feeds);
  return batch;
}

std::pair<Tensor, Tensor> withoutPadding(const Batch& batch, const std::string& labels, const Tensor& predictions) {
  const Tensor& padded = batch.arrays.at(labels);
  const auto lengths = batch.lengths.find(labels);
  if (lengths == batch.lengths.end()) return {padded, predictions};
  const auto unpadded = [&](const Tensor& array) { return withoutPadding(array, lengths->second, padded.shape()[1]); };
  const std::optional<Tensor> kept = unpadded(predictions);
  return kept ? std::pair(unpadded(padded).value(), *kept) : std::pair(padded, predictions);
}

Batches::Batches(const DataSet& data, BatchFeeds feeds, const Batching& batching)
    : source_(std::get_if<BatchSource>(&data.content())), feeds_(std::move(feeds)), batching_(batching) {
  if (source_ != nullptr && !*source_) fail("the batch source is an empty function");
  if (source_ != nullptr) return;
  order_ = firstExamples(arrays_.emplace(std::get<TensorMap>(data.content()), feeds_).count());
  if (order_.empty()) fail("the arrays have no examples");
  if (epochLength() == 0)
    fail("the arrays have {} examples, which is no full batch of {}", order_.size(), batching.batchSize);
}

std::vector<Type> Batches::typesFor(const Feeds& feeds) const {
  std::vector<Type> types = feeds.types();
  if (source_ != nullptr || fixedBatchSize(feeds)) return types;
  for (size_t i = 0; i < types.size(); ++i) types[i].shape = arrays_->batchShape(feeds.names()[i]);
  return types;
}

TensorMap Batches::sample() const {
  if (source_ != nullptr) return {};
  return arrays_->select(firstExamples(std::max<int64_t>(static_cast<int64_t>(shareSize()), 1)));
}

std::optional<int64_t> Batches::epochLength() const {
  if (source_ != nullptr) return std::nullopt;
  return std::ssize(order_) - (batching_.skipShortBatch ? std::ssize(order_) % batching_.batchSize : 0);
}

void Batches::arrange(int64_t epoch) {
  if (!batching_.shuffle || std::exchange(arrangedEpoch_, epoch) == epoch) return;
  const RandomStream stream = epochStream(batching_.seed, epoch);
  std::iota(order_.begin(), order_.end(), 0);
  shuffleGroups(order_, 1, stream);
  if (batching_.lengthGroup > 0) groupByLength(stream.fork("groups"));
}

/// Sorts within pools of a few groups, so that an example meets others in each epoch, and then shuffles the groups. The
/// last group, if it is not full, stays a random one: it may be left out.
void Batches::groupByLength(const RandomStream& stream) {
  constexpr size_t kGroupsInPool = 50;
  const size_t size = std::min<size_t>(batching_.lengthGroup, order_.size());
  const std::span<size_t> grouped = std::span(order_).first(order_.size() / size * size);
  for (size_t start = 0; start < grouped.size(); start += size * kGroupsInPool) {
    std::ranges::stable_sort(grouped.subspan(start, std::min(size * kGroupsInPool, grouped.size() - start)), {},
                             [&](size_t example) { return arrays_->lengthOf(example); });
  }
  shuffleGroups(grouped, size, stream);
}

size_t Batches::shareSize() const {
  return shareOf(std::span(order_).first(std::min(*epochLength(), batching_.batchSize))).size();
}

std::vector<std::vector<size_t>> Batches::mostPadded() const {
  std::set<std::vector<size_t>> shares;
  for (const std::string& name : feeds_.names()) {
    if (arrays_->sequences(name) == nullptr || shareSize() == 0) continue;
    const auto [shortest, longest] = arrays_->sequences(name)->shortestAndLongest();
    std::vector<size_t> share(shareSize(), longest);
    share[0] = shortest;
    shares.insert(std::move(share));
  }
  return {shares.begin(), shares.end()};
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
    return wholeBatch(*given, feeds_);
  }
  const int64_t count = std::min(batching_.batchSize, *epochLength() - position.examplesInEpoch);
  if (count <= 0) return std::nullopt;
  arrange(position.epochs);
  const std::span<const size_t> numbers = std::span(order_).subspan(position.examplesInEpoch, count);
  const std::span<const size_t> chosen = shareOf(numbers);
  arrays_->checkPadding(chosen);
  ++position.batchesInEpoch;
  position.examplesInEpoch += count;
  return Batch{arrays_->select(chosen), std::ssize(chosen), numbers, lengthsOf(*arrays_, feeds_, chosen)};
}

void Batches::retain(Batch& batch) const {
  if (source_ == nullptr) return;
  for (Tensor& array : batch.arrays | std::views::values) array = retained(array);
}

std::string Batches::findNonFinite(const Feeds& feeds, const Batch& batch, int64_t index) const {
  if (source_ == nullptr) return dodiff::findNonFinite(feeds, arrays_->select(batch.numbers), batch.numbers);
  const std::string found = dodiff::findNonFinite(feeds, batch.arrays);
  return found.empty() ? "" : fmt::format("in batch {}, {}", index, found);
}

void Batches::check(const std::function<void(const TensorMap&)>& checkBatch) const {
  if (source_ != nullptr) return;
  for (size_t i = 0; i < feeds_.names().size(); ++i) {
    const std::string& name = feeds_.names()[i];
    checkConvertible(arrays_->array(name), feeds_.types()[i].dtype, name);
  }
  for (const std::vector<size_t>& share : mostPadded()) arrays_->checkPadding(share);
  const auto checkBatchOf = [&](int64_t count, std::string_view advice) {
    const std::span<const size_t> chosen = shareOf(std::span(order_).first(count));
    if (chosen.empty()) return;
    withContext([&] { return fmt::format("a batch of {} does not fit{}", count, advice); },
                [&] { checkBatch(arrays_->select(chosen)); });
  };
  const int64_t length = *epochLength();
  checkBatchOf(std::min(length, batching_.batchSize), "");
  if (length > batching_.batchSize)
    checkBatchOf(length % batching_.batchSize, ", but skipShortBatch leaves this last one out");
}

void Batches::probeExtremes(const std::function<void(const TensorMap&)>& probe) const {
  if (source_ != nullptr) return;
  std::map<size_t, std::vector<std::string>> extremesByExample;
  for (size_t i = 0; i < feeds_.names().size() && shareSize() > 0; ++i) {
    const std::string& name = feeds_.names()[i];
    const DType dtype = feeds_.types()[i].dtype;
    if (!isInteger(dtype) || arrays_->array(name).size() == 0) continue;
    for (const auto& [position, value] : extremesOf(arrays_->array(name), dtype))
      extremesByExample[arrays_->exampleAt(name, position)].push_back(
          fmt::format("the array {:?} holds {}", name, value));
  }
  for (const auto& [example, extremes] : extremesByExample) {
    withContext([&] { return fmt::format("example {}, where {}", example, fmt::join(extremes, " and ")); },
                [&] { probe(arrays_->select(std::vector(shareSize(), example))); });
  }
  for (const std::vector<size_t>& share : mostPadded())
    withContext([] { return "a batch with padding"; }, [&] { probe(arrays_->select(share)); });
}

}  // namespace dodiff
