#include "tools/shared/data_arrays.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include <dodiff/data_set.h>

namespace dodiff::tools {
namespace {

/// The rows that the first examples of a ragged array take.
double rowsOfFirst(const TensorMap& data, const std::string& name, int64_t examples) {
  const Tensor lengths = data.at(lengthsNameOf(name)).castTo(DType::f64);
  const std::span<const double> first = lengths.values<double>().first(std::min(examples, lengths.size()));
  return std::reduce(first.begin(), first.end());
}

}  // namespace

bool isRagged(const TensorMap& data, const std::string& name) {
  const auto lengths = data.find(lengthsNameOf(name));
  if (lengths == data.end() || data.at(name).rank() == 0) return false;
  // One that is padded already has a row for each length. Lengths that are merely wrong are for `fit` to report.
  const int64_t rows = data.at(name).shape()[0];
  return rows != lengths->second.size() || rowsOfFirst(data, name, rows) == static_cast<double>(rows);
}

int64_t exampleCountOf(const TensorMap& data, const std::string& name) {
  return isRagged(data, name) ? data.at(lengthsNameOf(name)).size() : data.at(name).shape()[0];
}

int64_t exampleAt(const TensorMap& data, const std::string& name, int64_t position) {
  const Tensor& array = data.at(name);
  const int64_t row = array.rank() == 0 ? 0 : position / (array.size() / array.shape()[0]);
  if (!isRagged(data, name)) return row;
  const Tensor lengths = data.at(lengthsNameOf(name)).castTo(DType::f64);
  int64_t example = 0;
  for (double end = 0; const double length : lengths.values<double>()) {
    end += length;
    if (static_cast<double>(row) < end) break;
    ++example;
  }
  return example;
}

Shape batchShapeOf(const TensorMap& data, const std::string& name) {
  Shape shape(data.at(name).shape().begin(), data.at(name).shape().end());
  if (!shape.empty()) shape[0] = Dim::unknown();
  if (isRagged(data, name)) shape.insert(shape.begin(), Dim::unknown());
  return shape;
}

TensorMap firstBatch(const TensorMap& data, int64_t batchSize) {
  TensorMap batch = data;
  for (auto& [name, array] : batch) {
    Sizes sizes = array.shape();
    const double wanted = isRagged(data, name) ? rowsOfFirst(data, name, batchSize) : static_cast<double>(batchSize);
    const bool isPart = !sizes.empty() && wanted >= 0 && wanted < static_cast<double>(sizes[0]);
    if (!isPart) continue;
    const auto rows = static_cast<int64_t>(wanted);
    const size_t width = array.bytes().size() / static_cast<size_t>(std::exchange(sizes[0], rows));
    array = Tensor::borrowBytes(array.dataType(), sizes, array.bytes().first(width * rows)).clone();
  }
  return batch;
}

}  // namespace dodiff::tools
