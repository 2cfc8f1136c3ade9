#include "runtime/training/batches.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>
#include <set>

#include <fmt/ranges.h>

#include "graph/support/fail.h"
#include "graph/tensor/dispatch.h"
#include "graph/tensor/limits.h"
#include "graph/tensor/random.h"

namespace dodiff {
namespace {

const Tensor& arrayNamed(const TensorMap& arrays, const std::string& name) {
  const auto found = arrays.find(name);
  if (found == arrays.end()) fail("the data has no array {:?}; its arrays are {}", name, arrays | std::views::keys);
  return found->second;
}

Tensor converted(const Tensor& array, DType dtype, const std::string& name) {
  Tensor result = array.castTo(dtype);
  if (isFloat(dtype) || dtype == array.dataType()) return result;
  const Tensor before = array.castTo(DType::f64);
  const Tensor after = result.castTo(DType::f64);
  const std::span<const double> values = before.values<double>();
  const auto changed = std::ranges::mismatch(values, after.values<double>()).in1;
  if (changed != values.end()) {
    fail("the array {:?} holds {} at position {}, but its placeholder is {}", name, *changed, changed - values.begin(),
         dtype);
  }
  return result;
}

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

std::vector<Tensor> conformed(const Feeds& feeds, const TensorMap& arrays) {
  std::vector<Tensor> inputs;
  inputs.reserve(feeds.names().size() + 1);  // A random key may follow.
  for (const std::string& name : feeds.names()) {
    inputs.push_back(converted(arrayNamed(arrays, name), feeds.types()[inputs.size()].dtype, name));
  }
  feeds.check(inputs);
  return inputs;
}

std::optional<int64_t> fixedBatchSize(const Feeds& feeds) {
  for (const Type& type : feeds.types()) {
    if (type.shape && !type.shape->empty() && type.shape->front().isNumber()) return type.shape->front().number();
  }
  return std::nullopt;
}

std::vector<size_t> firstExamples(int64_t count) {
  checkLimit(&Limits::elements, count, "the list of examples has");
  checkLimit(&Limits::memoryBytes, count * sizeof(size_t), "the list of examples would take");
  std::vector<size_t> numbers(static_cast<size_t>(count));
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

Tensor examplesOf(const Tensor& array, std::span<const size_t> chosen) {
  if (array.rank() == 0) return array;
  Sizes sizes = array.shape();
  const size_t width = array.bytes().size() / static_cast<size_t>(sizes[0]);
  sizes[0] = std::ssize(chosen);
  if (!chosen.empty() &&
      std::ranges::adjacent_find(chosen, [](size_t a, size_t b) { return b != a + 1; }) == chosen.end()) {
    return Tensor::borrowBytes(array.dataType(), std::move(sizes),
                               array.bytes().subspan(chosen[0] * width, chosen.size() * width));
  }
  Tensor batch = Tensor::uninitialized(array.dataType(), std::move(sizes));
  auto next = batch.mutableBytes().begin();
  for (const size_t example : chosen) next = std::ranges::copy(array.bytes().subspan(example * width, width), next).out;
  return batch;
}

TensorMap examplesOf(const TensorMap& arrays, std::span<const size_t> chosen) {
  TensorMap batch;
  for (const auto& [name, array] : arrays) batch.emplace(name, examplesOf(array, chosen));
  return batch;
}

std::string findNonFinite(const Feeds& feeds, const TensorMap& arrays, std::span<const size_t> chosen) {
  std::vector<std::string> findings;
  for (size_t i = 0; i < feeds.names().size(); ++i) {
    const std::string& name = feeds.names()[i];
    const DType dtype = feeds.types()[i].dtype;
    const Tensor given = chosen.empty() ? arrays.at(name) : examplesOf(arrays.at(name), chosen);
    const Tensor fed = given.castTo(dtype).castTo(DType::f64);
    const std::span<const double> values = fed.values<double>();
    // An infinity may be meant, as in a mask.
    auto found = std::ranges::find_if(values, [](double x) { return std::isnan(x); });
    if (found == values.end()) found = std::ranges::find_if(values, [](double x) { return std::isinf(x); });
    if (found == values.end()) continue;

    const size_t position = found - values.begin();
    const double held = given.castTo(DType::f64).values<double>()[position];
    std::string value = std::isnan(held) ? "NaN" : fmt::to_string(held);
    if (std::isfinite(held)) value += fmt::format(", which is too large for {},", dtype);
    const size_t row = given.rank() > 0 ? position / (values.size() / given.shape()[0]) : 0;
    const std::string example =
        given.rank() > 0 ? fmt::format("example {}", chosen.empty() ? row : chosen[row]) : "the data";
    findings.push_back(fmt::format("{} holds {} in the array {:?}", example, value, name));
  }
  return fmt::format("{}", fmt::join(findings, ", and "));
}

Batch selected(const TensorMap& arrays, const std::vector<std::string>& names) {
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
  Batch all = selected(std::get<TensorMap>(data.content()), names_);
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

/// Fisher and Yates' shuffle. Unlike std::shuffle, it gives the same order with every standard library.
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
    return selected(*given, names_);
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
    if (!isFloat(feeds.types()[i].dtype)) converted(arrays_.at(name), feeds.types()[i].dtype, name);
  }
  const auto checkBatchOf = [&](int64_t count, std::string_view advice) {
    const std::span<const size_t> chosen = shareOf(std::span(order_).first(count));
    if (chosen.empty()) return;
    withContext([&] { return fmt::format("a batch of {} does not fit{}", count, advice); },
                [&] { conformed(feeds, examplesOf(arrays_, chosen)); });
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
