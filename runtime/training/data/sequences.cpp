#include "runtime/training/data/sequences.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include <dodiff/array_io.h>
#include <dodiff/data_set.h>

#include "graph/support/fail.h"
#include "graph/support/lists.h"
#include "graph/tensor/convert.h"
#include "runtime/training/data/examples.h"

namespace dodiff {

Sequences::Sequences(const TensorMap& arrays, const std::string& name)
    : name_(name), values_(arrayNamed(arrays, name)) {
  const std::string lengthsName = lengthsNameOf(name);
  const Tensor& lengths = arrayNamed(arrays, lengthsName);
  if (lengths.rank() != 1 || (!isInteger(lengths.dataType()) && lengths.size() > 0))
    fail("the array {:?} is {}, but needs an integer for each example", lengthsName, Type::of(lengths));
  if (values_.rank() == 0) fail("the array {:?} has lengths, but no axis", name);
  const int64_t rows = values_.shape()[0];
  starts_.reserve(lengths.size() + 1);
  for (const int64_t length : toVector<int64_t>(lengths)) {
    if (length < 0) fail("the array {:?} holds {} for example {}", lengthsName, length, count());
    if (length > rows - starts_.back()) break;
    starts_.push_back(starts_.back() + length);
  }
  if (count() == lengths.size() && starts_.back() == rows) return;
  const std::vector<double> all = toVector<double>(lengths);
  fail(
      "the array {:?} adds up to {}, but {:?} is {}; it needs the sequences end to end, as numpy.concatenate puts them",
      lengthsName, std::reduce(all.begin(), all.end()), name, Type::of(values_));
}

size_t Sequences::exampleAt(int64_t row) const { return std::ranges::upper_bound(starts_, row) - starts_.begin() - 1; }

std::pair<size_t, size_t> Sequences::shortestAndLongest() const {
  const auto [shortest, longest] = std::ranges::minmax(std::views::iota(size_t{0}, starts_.size() - 1), {},
                                                       [&](size_t example) { return lengthOf(example); });
  return {shortest, longest};
}

Tensor Sequences::padded(std::span<const size_t> chosen, int64_t length, const Tensor& padding) const {
  Tensor batch = Tensor::full(padding.dataType(), joined(Sizes{std::ssize(chosen), length}, partOf(values_.shape(), 1)),
                              padding.item<double>());
  const std::span<std::byte> bytes = batch.mutableBytes();
  for (size_t i = 0; i < chosen.size(); ++i) {
    const Tensor rows =
        convertArray(rowsOf(values_, starts_[chosen[i]], lengthOf(chosen[i])), padding.dataType(), name_);
    std::ranges::copy(rows.bytes(), bytes.subspan(bytes.size() / chosen.size() * i).begin());
  }
  return batch;
}

std::optional<Tensor> withoutPadding(const Tensor& array, const Sizes& lengths, int64_t length) {
  const Sizes& shape = array.shape();
  const int64_t positions = std::ssize(lengths) * length;
  if (shape.empty() || (shape[0] != std::ssize(lengths) && shape[0] != positions)) return std::nullopt;
  size_t axes = 1;
  while (axes < shape.size() && elementCount(partOf(shape, 0, axes)) < positions) ++axes;
  if (elementCount(partOf(shape, 0, axes)) != positions) return std::nullopt;

  std::vector<size_t> kept;
  for (int64_t example = 0; example < std::ssize(lengths); ++example) {
    for (int64_t i = 0; i < lengths[example]; ++i) kept.push_back((example * length) + i);
  }
  return examplesOf(array.reshape(joined(Sizes{positions}, partOf(shape, axes))), kept);
}

}  // namespace dodiff
