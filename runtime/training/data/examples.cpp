#include "runtime/training/data/examples.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>

#include <fmt/ranges.h>

#include <dodiff/array_io.h>

#include "graph/support/fail.h"
#include "graph/tensor/limits.h"

namespace dodiff {

const Tensor& arrayNamed(const TensorMap& arrays, const std::string& name) {
  const auto found = arrays.find(name);
  if (found != arrays.end()) return found->second;
  fail("the data has no array {:?}; its arrays are {}, and loadArrays leaves out any of strings or objects", name,
       arrays | std::views::keys);
}

TensorMap convertedFor(const Feeds& feeds, const TensorMap& arrays) {
  TensorMap converted;
  for (size_t i = 0; const std::string& name : feeds.names())
    converted[name] = convertArray(arrayNamed(arrays, name), feeds.types()[i++].dtype, name);
  return converted;
}

std::vector<Tensor> toInputs(const Feeds& feeds, const TensorMap& arrays) {
  std::vector<Tensor> inputs;
  inputs.reserve(feeds.names().size() + 1);  // A random key may follow.
  for (const std::string& name : feeds.names()) {
    inputs.push_back(convertArray(arrayNamed(arrays, name), feeds.types()[inputs.size()].dtype, name));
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

std::optional<int64_t> commonLength(const TensorMap& arrays) {
  std::optional<int64_t> length;
  for (const Tensor& array : arrays | std::views::values) {
    if (array.rank() == 0) continue;
    if (length && *length != array.shape()[0]) return std::nullopt;
    length = array.shape()[0];
  }
  return length.value_or(1);
}

Tensor rowsOf(const Tensor& array, int64_t first, int64_t count) {
  Sizes sizes = array.shape();
  const size_t width = array.bytes().size() / std::max<size_t>(std::exchange(sizes[0], count), 1);
  return Tensor::borrowBytes(array.dataType(), std::move(sizes), array.bytes().subspan(first * width, count * width),
                             array.isBorrowed() ? nullptr : std::make_shared<const Tensor>(array));
}

Tensor examplesOf(const Tensor& array, std::span<const size_t> chosen) {
  if (array.rank() == 0) return array;
  if (std::ranges::adjacent_find(chosen, [](size_t a, size_t b) { return b != a + 1; }) == chosen.end())
    return rowsOf(array, chosen.empty() ? 0 : static_cast<int64_t>(chosen[0]), std::ssize(chosen));
  Sizes sizes = array.shape();
  const size_t width = array.bytes().size() / static_cast<size_t>(std::exchange(sizes[0], std::ssize(chosen)));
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

std::string findNonFinite(const Feeds& feeds, const TensorMap& arrays, std::span<const size_t> numbers) {
  std::vector<std::string> findings;
  for (size_t i = 0; i < feeds.names().size(); ++i) {
    const std::string& name = feeds.names()[i];
    const DType dtype = feeds.types()[i].dtype;
    const Tensor& given = arrays.at(name);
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
        given.rank() > 0 ? fmt::format("example {}", numbers.empty() ? row : numbers[row]) : "the data";
    findings.push_back(fmt::format("{} holds {} in the array {:?}", example, value, name));
  }
  return fmt::format("{}", fmt::join(findings, ", and "));
}

}  // namespace dodiff
